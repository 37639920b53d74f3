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
		setLinger(conn, -1)
		return half.CloseWrite()
	}
	return Close(conn)
}

// ResetUnlessEnded makes conn's peer see a reset, and not an end, if this process
// dies or closes conn other than by [Close] or [CloseWrite].
func ResetUnlessEnded(conn net.Conn) { setLinger(conn, 0) }

// Close closes a connection whose stream is complete.
func Close(conn net.Conn) error {
	setLinger(conn, -1)
	return conn.Close()
}

func setLinger(conn net.Conn, seconds int) {
	if socket, ok := unwrap(conn).(*net.TCPConn); ok {
		_ = socket.SetLinger(seconds) // It fails only once the socket is closed.
	}
}

// unwrap bypasses each wrapper, such as TLS, that has a NetConn method.
func unwrap(conn net.Conn) net.Conn {
	if wrapper, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return unwrap(wrapper.NetConn())
	}
	return conn
}

// Abort closes conn at once, so that its peer sees an error and not an end.
func Abort(conn net.Conn) {
	setLinger(conn, 0)
	_ = unwrap(conn).Close()
}
