package cluster

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/cluster/peer"
)

// newIdentity returns one that has both roles, and is its own authority.
func newIdentity(t *testing.T) peer.Identity {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	template := &x509.Certificate{
		IsCA: true, BasicConstraintsValid: true, DNSNames: []string{string(peer.Control), string(peer.Node)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	certificate := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: must(x509.ParseCertificate(der))}
	file := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	return must(peer.NewIdentity(file, func() *tls.Certificate { return certificate }, peer.Control, peer.Node))
}

// gate holds up those who pass it while it is shut. The zero value is open.
type gate struct {
	mu     sync.Mutex
	opened chan struct{} // nil while open
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened == nil {
		g.opened = make(chan struct{})
	}
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

func (g *gate) pass(ctx context.Context) error {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened == nil {
		return nil
	}
	select {
	case <-opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// memoryListener is a node's peer port. It works under simulated time, which sockets don't.
type memoryListener struct {
	// traffic is shut to make the node silent.
	traffic gate
	// accepted counts connections, each of which costs a TLS handshake.
	accepted atomic.Int32

	conns  chan net.Conn
	ctx    context.Context
	cancel context.CancelFunc
}

func newMemoryListener() *memoryListener {
	l := &memoryListener{conns: make(chan net.Conn)}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		l.accepted.Add(1)
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close also breaks every connection, as the end of a process does.
func (l *memoryListener) Close() error {
	l.cancel()
	return nil
}

func (l *memoryListener) Addr() net.Addr { return &net.UnixAddr{Net: "memory"} }

func (l *memoryListener) dial(ctx context.Context) (net.Conn, error) {
	if err := l.traffic.pass(ctx); err != nil {
		return nil, err
	}
	client, clientSide := net.Pipe()
	server, serverSide := net.Pipe()
	select {
	case l.conns <- server:
	case <-l.ctx.Done():
		return nil, errors.New("connection refused")
	}
	go l.forward(serverSide, clientSide)
	go l.forward(clientSide, serverSide)
	return client, nil
}

// forward buffers as a socket does, since TLS has both sides write at once.
func (l *memoryListener) forward(to, from net.Conn) {
	defer context.AfterFunc(l.ctx, func() { from.Close() })()
	packets := make(chan []byte, 64)
	go func() {
		defer to.Close()
		for packet := range packets {
			if l.traffic.pass(l.ctx) == nil {
				_, _ = to.Write(packet) // What a closed end does not take is dropped.
			}
		}
	}()
	defer close(packets)
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		packets <- bytes.Clone(buffer[:n])
	}
}
