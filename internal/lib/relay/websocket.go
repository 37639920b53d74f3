package relay

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"github.com/coder/websocket"
)

// WebSocket returns a connection over socket. Binary messages carry the bytes,
// and a text message ends one direction. Any other end is an error.
func WebSocket(socket *websocket.Conn) net.Conn {
	return &webSocket{Conn: websocket.NetConn(context.Background(), socket, websocket.MessageBinary), socket: socket}
}

type webSocket struct {
	net.Conn
	socket *websocket.Conn
	// message is what is left of the message being read.
	message               io.Reader
	readEnded, writeEnded atomic.Bool
}

func (w *webSocket) Read(p []byte) (int, error) {
	for !w.readEnded.Load() {
		if w.message == nil {
			kind, message, err := w.socket.Reader(context.Background())
			if err != nil {
				return 0, brokenTunnel(err)
			}
			w.message = message
			if kind == websocket.MessageText {
				w.readEnded.Store(true)
				_, _ = io.CopyN(io.Discard, message, 64)
				break
			}
		}
		n, err := w.message.Read(p)
		// A wrapped EOF is the socket's, and not the end of a message.
		if err == io.EOF { //nolint:errorlint
			w.message = nil
		} else if err != nil {
			return n, brokenTunnel(err)
		}
		if n > 0 || len(p) == 0 {
			return n, nil
		}
	}
	return 0, io.EOF
}

// brokenTunnel quotes its cause, which may be an EOF that must not pass for one.
func brokenTunnel(cause error) error {
	return fmt.Errorf("%w: %s", io.ErrUnexpectedEOF, cause.Error())
}

func (w *webSocket) CloseWrite() error {
	w.writeEnded.Store(true)
	return w.socket.Write(context.Background(), websocket.MessageText, []byte("end"))
}

func (w *webSocket) Close() error {
	if !w.readEnded.Load() || !w.writeEnded.Load() {
		_ = w.socket.CloseNow()
	}
	return w.Conn.Close()
}
