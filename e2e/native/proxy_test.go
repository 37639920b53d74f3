//go:build e2e

package native

import (
	"io"
	"net"
	"strings"
	"sync/atomic"

	"github.com/brig-sandbox/brig/client"
)

// flakyProxy stands between a client and the server, and breaks connections.
type flakyProxy struct {
	// every is how many bytes of answers a connection carries before it breaks.
	every atomic.Int64
	// loseNext makes the next answer vanish, after the server has acted.
	loseNext atomic.Bool
	breaks   atomic.Int64
}

// behindProxy returns a client whose connections the proxy breaks.
func (r *rig) behindProxy(every int64) (*client.Client, *flakyProxy) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(r)
	r.Cleanup(func() { listener.Close() })
	proxy := &flakyProxy{}
	proxy.every.Store(every)
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go proxy.carry(near, strings.TrimPrefix(r.server.URL, "http://"))
		}
	}()
	c := r.clientOf("http://"+listener.Addr().String(), r.server.Key)
	// A client retries only a server that it has reached before.
	must(c.Sandbox(r.ctx, r.id))(r)
	return c, proxy
}

func (p *flakyProxy) carry(near net.Conn, server string) {
	defer near.Close()
	far, err := net.Dial("tcp", server)
	if err != nil {
		return
	}
	defer far.Close()
	go func() {
		_, _ = io.Copy(far, near)
		far.Close()
	}()
	buf := make([]byte, 16<<10)
	for left := p.every.Load(); left > 0; {
		n, err := far.Read(buf[:min(int64(len(buf)), left)])
		if err != nil {
			return
		}
		if p.loseNext.CompareAndSwap(true, false) {
			break
		}
		if _, err := near.Write(buf[:n]); err != nil {
			return
		}
		left -= int64(n)
	}
	p.breaks.Add(1)
}
