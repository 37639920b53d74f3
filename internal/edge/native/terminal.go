package native

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/danielgtaylor/huma/v2"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	maxTerminalMessage = 1 << 20
	closeTimeout       = 5 * time.Second
)

func (a *api) terminalRoutes() {
	attach := op("attachTerminal", "GET /sandboxes/{sandbox}/commands/{command}/terminal", "Attach to a terminal by WebSocket",
		status(http.StatusSwitchingProtocols),
		describe("Offer the subprotocol "+v1.ProtocolTerminal+"; a browser also offers "+v1.ProtocolBearerPrefix+"KEY. "+
			"Binary messages are input and output, and each byte of output moves the cursor on by one. "+
			"Text messages are JSON: a TerminalMessage from the client, and from the server a CommandEvent "+
			"(attached, dropped, exit) or an ErrorResponse. The terminal lives on if the connection ends."))
	attach.Responses["101"] = &huma.Response{Description: "The WebSocket is open."}
	schemaOf[v1.TerminalMessage](a)
	raw(a, attach, a.attachTerminal)
}

func (a *api) attachTerminal(ctx context.Context, caller sandbox.Caller, in *attachInput, w http.ResponseWriter, r *http.Request) error {
	guest, output, err := a.attach(ctx, caller, in)
	if err != nil {
		return err
	}
	defer output.Close()
	if output.Command().Terminal == nil {
		return sandbox.Errorf(sandbox.CodeConflict, "command %s has no terminal", in.Command).
			WithHint("Start a command with terminal set, or stream this one's output.")
	}
	socket, err := acceptWebSocket(w, r, v1.ProtocolTerminal)
	if err != nil {
		return err
	}
	defer func() { _ = socket.CloseNow() }()
	socket.SetReadLimit(maxTerminalMessage)

	session, end := context.WithCancelCause(ctx)
	defer end(nil)
	go keepAlive(session, socket)
	err = sendOutput(session, output, agent.EventSize, func(event v1.CommandEvent) error {
		if event.Type == v1.EventTerminal {
			return socket.Write(session, websocket.MessageBinary, event.Bytes())
		}
		err := wsjson.Write(session, socket, event.WithBytes(event.Base64))
		if event.Type == v1.EventAttached {
			go func() { end(forwardInput(session, socket, guest, output.Command())) }()
		}
		return err
	})
	if err == nil {
		_ = socket.Close(websocket.StatusNormalClosure, "")
		return nil
	}
	err = cmp.Or(context.Cause(session), err)
	if sandbox.CodeOf(err) != sandbox.CodeInternal {
		closing, cancel := context.WithTimeout(ctx, closeTimeout)
		defer cancel()
		_ = wsjson.Write(closing, socket, exchangeOf(ctx).failure(err))
		_ = socket.Close(websocket.StatusInternalError, string(sandbox.CodeOf(err)))
	}
	return nil
}

// forwardInput gives the client's messages to a terminal until the socket fails.
func forwardInput(ctx context.Context, socket *websocket.Conn, guest *agent.Client, command agent.Command) error {
	ref := agent.CommandRef{ID: command.ID}
	for {
		// The end of a read's context would close the socket before a failure is sent.
		kind, content, err := socket.Reader(context.WithoutCancel(ctx))
		if err != nil {
			return err
		}
		held := budget.NewReader(ctx, content, 2)
		data, err := io.ReadAll(held)
		if err != nil {
			return err
		}
		var message v1.TerminalMessage
		switch {
		case kind == websocket.MessageBinary:
			_, err = guest.WriteStdin(ctx, ref, agent.Cursor{Generation: command.Generation, Offset: agent.Now}, data)
		case json.Unmarshal(data, &message) == nil && message.Type == v1.MessageResize:
			err = guest.Resize(ctx, ref, agent.TerminalSize(message.TerminalSize))
		default:
			err = sandbox.Errorf(sandbox.CodeInvalid, "a text message must be a resize").WithHint("Send input as binary messages.")
		}
		held.Release()
		// A conflict means that the command has ended, and its exit is on the way.
		if err != nil && sandbox.CodeOf(err) != sandbox.CodeConflict {
			return err
		}
	}
}

// keepAlive pings until ctx ends, so that proxies keep an idle socket and TCP notices a lost peer.
func keepAlive(ctx context.Context, socket *websocket.Conn) {
	ticks := time.Tick(heartbeatInterval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			ping, cancel := context.WithTimeout(ctx, heartbeatInterval)
			_ = socket.Ping(ping)
			cancel()
		}
	}
}

// acceptWebSocket upgrades a request. Any origin may connect, since a browser
// never presents a credential unasked.
func acceptWebSocket(w http.ResponseWriter, r *http.Request, protocol string) (*websocket.Conn, error) {
	socket, err := websocket.Accept(handshake{w}, r, &websocket.AcceptOptions{Subprotocols: []string{protocol}, InsecureSkipVerify: true})
	if err != nil {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "%s", strings.TrimPrefix(err.Error(), "failed to accept WebSocket connection: ")).
			WithHint("Connect to this route with a WebSocket client, over HTTP/1.1.")
	}
	return socket, nil
}

// handshake drops the plain-text refusals of package websocket.
type handshake struct{ http.ResponseWriter }

func (h handshake) WriteHeader(status int) {
	if status == http.StatusSwitchingProtocols {
		h.ResponseWriter.WriteHeader(status)
	}
}

func (handshake) Write(p []byte) (int, error) { return len(p), nil }

func (h handshake) Unwrap() http.ResponseWriter { return h.ResponseWriter }
