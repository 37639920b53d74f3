package catalog

import (
	"bytes"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
)

// fault is what a wire does to a connection when the client sends something.
type fault int

const (
	// cutBefore closes both sides, and the server never gets it.
	cutBefore fault = iota
	// cutAfter passes it on, and closes both sides in place of the answer.
	cutAfter
	// strandBefore closes only the client's side, so the server goes on waiting.
	strandBefore
)

type trap struct {
	text  string
	fault fault
}

// wire is a TCP proxy to PostgreSQL.
type wire struct {
	url  string
	trap atomic.Pointer[trap]
	// close ends every connection, and refuses new ones.
	close func()
}

func newWire(t *testing.T, database string) *wire {
	address, listener := must(url.Parse(database)), must(net.Listen("tcp", "127.0.0.1:0"))
	server := address.Host
	address.Host, address.User = listener.Addr().String(), url.UserPassword(address.User.Username(), "hunter2")
	w, ended := &wire{url: address.String()}, make(chan struct{})
	w.close = sync.OnceFunc(func() {
		listener.Close()
		<-ended
	})
	t.Cleanup(w.close)
	go func() {
		defer close(ended)
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream := must(net.Dial("tcp", server))
			defer upstream.Close()
			defer client.Close()
			go w.carry(client, upstream)
		}
	}()
	return w
}

// spring arms the wire for the next message that holds text.
func (w *wire) spring(text string, f fault) { w.trap.Store(&trap{text, f}) }

func (w *wire) carry(client, server net.Conn) {
	var mute, stranded atomic.Bool
	go func() {
		defer client.Close()
		pump(server, client, func([]byte) bool { return !mute.Load() })
	}()
	pump(client, server, func(message []byte) bool {
		set := w.trap.Load()
		if set == nil || !bytes.Contains(message, []byte(set.text)) || !w.trap.CompareAndSwap(set, nil) {
			return true
		}
		stranded.Store(set.fault == strandBefore)
		mute.Store(true)
		return set.fault == cutAfter
	})
	client.Close()
	if !stranded.Load() {
		server.Close()
	}
}

// pump copies for as long as pass agrees.
func pump(from, to net.Conn, pass func([]byte) bool) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil || !pass(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
