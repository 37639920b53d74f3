// Package relay carries bytes between connections. It passes a half-close on
// as a half-close and a failure as a reset, so that a broken stream never reads
// as a complete one. Between two TCP connections Linux moves the bytes itself.
package relay

import (
	"io"
	"net"
)

// Join copies both ways until both have ended, then closes a and b.
func Join(a, b net.Conn) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		Copy(a, b)
	}()
	Copy(b, a)
	<-done
	_ = a.Close()
	_ = b.Close()
}

// Copy carries one direction to its end. If that fails, it aborts both connections.
func Copy(dst, src net.Conn) {
	_, err := io.Copy(dst, src)
	if err == nil {
		err = CloseWrite(dst)
	}
	if err != nil {
		Abort(dst)
		Abort(src)
	}
}

// CloseWrite ends what is sent on conn, or closes it if it has no half-close.
func CloseWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// Abort closes conn at once, so that its peer sees an error and not an end. A
// wrapper, such as TLS, is bypassed if it has a NetConn method.
func Abort(conn net.Conn) {
	switch c := conn.(type) {
	case interface{ NetConn() net.Conn }:
		Abort(c.NetConn())
		return
	case *net.TCPConn:
		_ = c.SetLinger(0)
	}
	_ = conn.Close()
}
