package peer

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type authority struct {
	*tls.Certificate
	file string
}

// issue signs template with parent, or with itself if that is nil.
func issue(template *x509.Certificate, parent *tls.Certificate) *tls.Certificate {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	template.NotBefore = time.Now().Add(-time.Hour)
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(time.Hour)
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, parent.Leaf, public, parent.PrivateKey))
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: must(x509.ParseCertificate(der))}
}

func newAuthority(t *testing.T) authority {
	a := authority{issue(&x509.Certificate{IsCA: true, BasicConstraintsValid: true}, nil), filepath.Join(t.TempDir(), "ca.pem")}
	must(0, os.WriteFile(a.file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Leaf.Raw}), 0o600))
	return a
}

func (a authority) certificate(role Role) *tls.Certificate {
	return issue(&x509.Certificate{DNSNames: []string{string(role)}}, a.Certificate)
}

// trusting returns an identity that trusts a and shows any certificate.
func (a authority) trusting(shown *tls.Certificate) Identity {
	return must(NewIdentity(a.file, func() *tls.Certificate { return shown }))
}

// link serves the node "n" as one identity, and returns it as another's target.
func link(t *testing.T, caller, node Identity, add func(Routes)) Target {
	server, listener := NewServer("n", func(err error) error { return err }), must(net.Listen("tcp", "127.0.0.1:0"))
	add(server.For(Control))
	web := &http.Server{Handler: server, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(t.Output(), "", 0)}
	go func() { _ = web.Serve(node.Listen(listener)) }()
	client := NewClient(caller, new(net.Dialer).DialContext)
	t.Cleanup(func() {
		client.Close()
		must(0, web.Close())
	})
	return Target{client, "n", listener.Addr().String(), t.Context()}
}

func TestOnlyTheRightPeersTalk(t *testing.T) {
	ours, other := newAuthority(t), newAuthority(t)
	control, node := ours.certificate(Control), ours.certificate(Node)
	expired := issue(&x509.Certificate{DNSNames: []string{string(Control)}, NotAfter: time.Now().Add(-time.Minute)}, ours.Certificate)
	for name, test := range map[string]struct {
		caller, node *tls.Certificate
		meant        string
		// notHere is set if the call fails before its argument is sent.
		served, notHere bool
	}{
		"the right ones":                     {control, node, "n", true, false},
		"a caller of another authority":      {other.certificate(Control), node, "n", false, true},
		"a caller with no certificate":       {&tls.Certificate{}, node, "n", false, true},
		"a caller whose certificate expired": {expired, node, "n", false, true},
		"a node that calls as control":       {node, node, "n", false, false},
		"a node of another authority":        {control, other.certificate(Node), "n", false, true},
		"control that answers as a node":     {control, control, "n", false, true},
		"another node at the address":        {control, node, "m", false, true},
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			caller := ours.trusting(control)
			caller.certificate = func() *tls.Certificate { return test.caller }
			to := link(t, caller, ours.trusting(test.node), func(routes Routes) {
				echo.Handle(routes, func(_ context.Context, in string) (string, error) {
					calls.Add(1)
					return in, nil
				})
				talk.Handle(routes, func(ctx context.Context, in string, accept Accept[string]) error {
					calls.Add(1)
					_, err := accept(ctx, in)
					return err
				})
			})
			to.Node = test.meant
			_, err := echo.Do(t.Context(), to, "")
			_, conn, streamErr := talk.Open(t.Context(), to, "")
			if conn != nil {
				conn.Close()
			}
			if (err == nil) != test.served || (streamErr == nil) != test.served || (calls.Load() > 0) != test.served ||
				errors.Is(err, sandbox.ErrNotHere) != test.notHere {
				t.Errorf("%d calls were served; the call gave %v, and the stream %v", calls.Load(), err, streamErr)
			}
		})
	}
}

func TestAnIdentityIsCheckedAtTheStart(t *testing.T) {
	ours := newAuthority(t)
	for want, shown := range map[string]*tls.Certificate{"unknown authority": newAuthority(t).certificate(Node), "not brig-node": ours.certificate(Control)} {
		if _, err := NewIdentity(ours.file, func() *tls.Certificate { return shown }, Node); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	must(NewIdentity(ours.file, func() *tls.Certificate { return ours.certificate(Node) }, Node))
	if _, err := NewIdentity(os.DevNull, nil); err == nil || !strings.Contains(err.Error(), "no PEM certificate") {
		t.Errorf("an empty file gave %v", err)
	}
}
