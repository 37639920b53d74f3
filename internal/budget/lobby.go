package budget

import (
	"bytes"
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"

	"github.com/brig-sandbox/brig/internal/lib/relay"
)

const (
	// lobbySize bounds the weight of all connections that nobody answers for.
	lobbySize = 16 << 20
	// maxLeaving bounds the weight of those that were closed to make room, and whose goroutines have yet to notice.
	maxLeaving = 1 << 20
	// connWeight is that of a connection that has sent nothing, and heavyWeight that of one which has sent too much for an ordinary request.
	connWeight  = 8 << 10
	heavyWeight = 48 << 10
	// maxCountedBytes leaves out the body that HTTP/2 lets a client send before its request is admitted.
	maxCountedBytes = 256 << 10
	// fieldCost is what a header's field costs beside its text.
	fieldCost = 96
	// requestCost is about what an open request's goroutines and buffers take.
	requestCost = 64 << 10
)

// Lobby bounds the memory of connections that have no admitted request, and so no owner.
// When it is full it closes the heaviest, if one stands out, and otherwise the oldest.
type Lobby struct {
	// mu also guards each lobbyConn.
	mu      sync.Mutex
	waiting list.List
	weight  int64
	leaving int64
	// left wakes the heavy connections, which wait while too much is leaving.
	left sync.Cond
}

// Listener returns a listener whose connections are in l. TLS goes above it.
func (l *Lobby) Listener(inner net.Listener) net.Listener {
	l.left.L = &l.mu
	return lobbyListener{inner, l}
}

type lobbyListener struct {
	net.Listener
	lobby *Lobby
}

func (l lobbyListener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &lobbyConn{Conn: inner, lobby: l.lobby}
	c.update(func() {})
	return c, nil
}

type lobbyConn struct {
	net.Conn
	lobby *Lobby

	// bytes and lines count what has arrived since the connection was last idle, while it had no admitted request.
	bytes, lines int64
	// unadmitted is the weight of its requests that have no owner, and admitted counts those that have one.
	unadmitted, admitted int64
	closed               bool
	weight               int64
	place                *list.Element
	// leaving is the weight that it had when the lobby closed it, until its server closes it too.
	leaving int64
}

// update makes a change to c, and then room in the lobby. c may be nil.
func (c *lobbyConn) update(change func()) {
	if c == nil {
		return
	}
	l := c.lobby
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	c.weighLocked()
	for l.weight > lobbySize {
		victim := l.victimLocked()
		victim.closed, victim.leaving = true, victim.weight
		l.leaving += victim.leaving
		victim.weighLocked()
		l.left.Broadcast()
		go relay.Abort(victim.Conn) // A close waits for the reads in progress.
	}
}

func (c *lobbyConn) weighLocked() {
	l := c.lobby
	l.weight -= c.weight
	switch {
	case c.closed:
		c.weight = 0
	case c.admitted > 0:
		c.weight = c.unadmitted
	default:
		c.weight = c.unadmitted + connWeight + min(c.bytes, maxCountedBytes) + c.lines*fieldCost
	}
	l.weight += c.weight
	if c.weight > 0 && c.place == nil {
		c.place = l.waiting.PushBack(c)
	} else if c.weight == 0 && c.place != nil {
		l.waiting.Remove(c.place)
		c.place = nil
	}
}

func (l *Lobby) victimLocked() *lobbyConn {
	victim := l.waiting.Front().Value.(*lobbyConn)
	for e := l.waiting.Front(); e != nil; e = e.Next() {
		if c := e.Value.(*lobbyConn); c.weight > max(victim.weight, heavyWeight) {
			victim = c
		}
	}
	return victim
}

func (c *lobbyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.update(func() {
		for l := c.lobby; c.admitted == 0 && c.weight > heavyWeight && l.leaving > maxLeaving; {
			l.left.Wait()
		}
		if c.closed { // Its buffers must not grow while the close is under way.
			n, err = 0, net.ErrClosed
		} else if c.admitted == 0 {
			c.bytes += int64(n)
			c.lines += int64(bytes.Count(p[:n], []byte{'\n'}))
		}
	})
	return n, err
}

func (c *lobbyConn) Close() error {
	c.update(func() {
		c.lobby.leaving -= c.leaving
		c.closed, c.leaving = true, 0
		c.lobby.left.Broadcast()
	})
	return c.Conn.Close()
}

func (c *lobbyConn) CloseWrite() error { return relay.CloseWrite(c.Conn) }

// NetConn serves [relay.Abort].
func (c *lobbyConn) NetConn() net.Conn { return c.Conn }

// lobbyConnOf returns nil if conn, which may be TLS, is in no lobby.
func lobbyConnOf(conn net.Conn) *lobbyConn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	c, _ := conn.(*lobbyConn)
	return c
}

type connKey struct{}

// Govern gives each request of web an account in m. Until [Admit] is called for it, the request counts in its connection's [Lobby].
func (m *Memory) Govern(web *http.Server) {
	web.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, lobbyConnOf(conn))
	}
	web.ConnState = func(conn net.Conn, state http.ConnState) {
		if c := lobbyConnOf(conn); state == http.StateIdle {
			c.update(func() { c.bytes, c.lines = 0, 0 })
		}
	}
	next := web.Handler
	web.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, header := r.Context().Value(connKey{}).(*lobbyConn), HeaderCost(r)
		weight := connWeight + header
		c.update(func() { c.unadmitted += weight })
		a := &account{memory: m, base: requestCost + header, admitted: func() {
			c.update(func() {
				c.unadmitted, c.admitted = c.unadmitted-weight, c.admitted+1
				c.lobby.left.Broadcast()
			})
		}}
		defer func() {
			if a.close() {
				c.update(func() { c.admitted-- })
			} else {
				c.update(func() { c.unadmitted -= weight })
			}
		}()
		r = r.WithContext(context.WithValue(r.Context(), accountKey{}, a))
		next.ServeHTTP(w, r)
		// HTTP/2 keeps a request for as long as its client makes the answer wait. It must count meanwhile.
		if r.ProtoMajor == 2 {
			_ = http.NewResponseController(w).Flush()
		}
	})
}

// HeaderCost is about the memory that r's line and header take.
func HeaderCost(r *http.Request) int64 {
	cost := 2 * len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			cost += fieldCost + len(name) + len(value)
		}
	}
	return int64(cost)
}
