package relay

import (
	"io"
	"net"
)

// GuardStream returns stream such that no byte passes while permit fails.
func GuardStream(stream io.ReadWriteCloser, permit func() error) io.ReadWriteCloser {
	return guardedStream{stream, permit}
}

type guardedStream struct {
	io.ReadWriteCloser
	permit func() error
}

func (g guardedStream) Read(p []byte) (int, error) {
	n, err := g.ReadWriteCloser.Read(p)
	if refusal := g.permit(); refusal != nil {
		return 0, refusal
	}
	return n, err
}

func (g guardedStream) Write(p []byte) (int, error) {
	if err := g.permit(); err != nil {
		return 0, err
	}
	return g.ReadWriteCloser.Write(p)
}

// Guard is [GuardStream] for a connection. A nil permit leaves conn as it is.
func Guard(conn net.Conn, permit func() error) net.Conn {
	if permit == nil {
		return conn
	}
	return guardedConn{conn, GuardStream(conn, permit)}
}

type guardedConn struct {
	net.Conn
	guarded io.ReadWriter
}

func (g guardedConn) Read(p []byte) (int, error)  { return g.guarded.Read(p) }
func (g guardedConn) Write(p []byte) (int, error) { return g.guarded.Write(p) }
func (g guardedConn) CloseWrite() error           { return CloseWrite(g.Conn) }
func (g guardedConn) NetConn() net.Conn           { return g.Conn }
