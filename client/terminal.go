package client

import (
	"context"
	"encoding/json"

	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// maxTerminalMessage is the most that the server takes in one message.
const maxTerminalMessage = 1 << 20

// Terminal is a command's terminal, over a WebSocket. Its [Output] must be read,
// which is also what attaches again after a broken connection. Input that was
// on its way at that moment may be lost; it is never repeated.
type Terminal struct {
	*Output

	mu sync.Mutex
	// The fields below are guarded by mu.
	socket *websocket.Conn
	// size is the last one asked for, which each new connection is given.
	size *v1.TerminalSize
	// replaced is closed when socket is replaced by a new connection.
	replaced chan struct{}
}

// AttachTerminal attaches to a command that was started with a terminal. The
// zero cursor replays its scrollback.
func (c *Client) AttachTerminal(ctx context.Context, sandbox, command string, from v1.Cursor) (*Terminal, error) {
	t := &Terminal{replaced: make(chan struct{})}
	t.Output = c.newOutput(ctx, func(ctx context.Context, command string, at v1.Cursor) (eventSource, error) {
		r := request{path: commandRoute(sandbox, command, "terminal"), query: queryOf("cursor", at.String())}
		socket, err := c.dialWebSocket(ctx, r, v1.ProtocolTerminal)
		if err != nil {
			return nil, err
		}
		t.setSocket(socket)
		return &terminalSource{client: c, socket: socket, stopClosing: context.AfterFunc(ctx, func() { _ = socket.CloseNow() })}, nil
	})
	if _, err := t.begin(func() (eventSource, error) { return t.reattach(t.ctx, command, from) }); err != nil {
		return nil, err
	}
	return t, nil
}

// dialWebSocket makes r, once, as the handshake of a WebSocket.
func (c *Client) dialWebSocket(ctx context.Context, r request, protocol string) (*websocket.Conn, error) {
	socket, resp, err := websocket.Dial(ctx, c.address(r), &websocket.DialOptions{
		HTTPClient: c.http, Subprotocols: []string{protocol},
		HTTPHeader: http.Header{"Authorization": {"Bearer " + c.key}},
	})
	if resp == nil {
		return nil, c.connectionError(ctx, err)
	}
	c.reached.Store(true)
	if err != nil {
		return nil, responseError(resp)
	}
	socket.SetReadLimit(16 << 20)
	return socket, nil
}

func (t *Terminal) setSocket(socket *websocket.Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.replaced)
	t.socket, t.replaced = socket, make(chan struct{})
	if t.size != nil {
		// If this fails so does the next read, which attaches again.
		_ = wsjson.Write(t.ctx, socket, v1.TerminalMessage{Type: v1.MessageResize, TerminalSize: *t.size})
	}
}

// Write types data into the terminal. While the connection is broken it waits for the next.
func (t *Terminal) Write(data []byte) (int, error) {
	written := 0
	for chunk := range slices.Chunk(data, maxTerminalMessage) {
		if err := t.send(websocket.MessageBinary, chunk); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

// Resize changes the terminal's size.
func (t *Terminal) Resize(size v1.TerminalSize) error {
	t.mu.Lock()
	t.size = &size
	t.mu.Unlock()
	message, err := json.Marshal(v1.TerminalMessage{Type: v1.MessageResize, TerminalSize: size})
	if err != nil {
		return err
	}
	return t.send(websocket.MessageText, message)
}

func (t *Terminal) send(kind websocket.MessageType, data []byte) error {
	for {
		t.mu.Lock()
		socket, replaced := t.socket, t.replaced
		t.mu.Unlock()
		// A message whose write failed is incomplete, so the server has none of it.
		if socket.Write(t.ctx, kind, data) == nil {
			return nil
		}
		select {
		case <-replaced:
		case <-t.ctx.Done():
			return io.ErrClosedPipe
		}
	}
}

// terminalSource reads a terminal's messages as events.
type terminalSource struct {
	client      *Client
	socket      *websocket.Conn
	stopClosing func() bool
	cursor      v1.Cursor
}

func (s *terminalSource) next(ctx context.Context) (v1.CommandEvent, error) {
	kind, data, err := s.socket.Read(ctx)
	if err != nil {
		return v1.CommandEvent{}, s.client.connectionError(ctx, err)
	}
	if kind == websocket.MessageBinary {
		s.cursor.Offset += int64(len(data))
		return v1.CommandEvent{Type: v1.EventTerminal, Cursor: s.cursor, Base64: data}, nil
	}
	event, err := decodeLine[v1.CommandEvent](data)
	if event.Cursor != (v1.Cursor{}) {
		s.cursor = event.Cursor
	}
	return event, err
}

func (s *terminalSource) close() {
	s.stopClosing()
	_ = s.socket.CloseNow()
}
