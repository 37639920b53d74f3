package e2b

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"github.com/brig-sandbox/brig/api/envd/filesystempb/filesystempbconnect"
	"github.com/brig-sandbox/brig/api/envd/processpb/processpbconnect"
	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/edge/httpx"
	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// maxRPCMessage bounds a request, of which only one to send input is ever large.
	maxRPCMessage    = 32 << 20
	defaultKeepalive = 90 * time.Second
)

// rpcCall is what the methods of the RPC services know of their request.
type rpcCall struct {
	sandbox sandbox.Sandbox
	agent   *agent.Client
	// user is empty for the template's user.
	user      string
	keepalive time.Duration
	// body holds memory for what has been read of the request.
	body *budget.Reader
}

type rpcCallKey struct{}

func callOf(ctx context.Context) *rpcCall { return ctx.Value(rpcCallKey{}).(*rpcCall) }

// newRPCHandler returns the handler of both services.
func newRPCHandler() http.Handler {
	options := connect.WithHandlerOptions(
		connect.WithReadMaxBytes(maxRPCMessage),
		// Compression would cost more time than it saves on a link to the same site.
		connect.WithCompressMinBytes(1<<30),
		connect.WithInterceptors(rpcErrors{}),
	)
	mux := http.NewServeMux()
	mux.Handle(processpbconnect.NewProcessHandler(processService{}, options))
	mux.Handle(filesystempbconnect.NewFilesystemHandler(filesystemService{}, options))
	return mux
}

func (e *edge) serveRPC(w http.ResponseWriter, r *request) error {
	client, err := e.service.Agent(r.Context(), r.caller, r.sandbox.ID)
	if err != nil {
		return err
	}
	call := &rpcCall{sandbox: r.sandbox, agent: client, keepalive: defaultKeepalive}
	call.user, _, _ = r.BasicAuth()
	if seconds, err := strconv.ParseUint(r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
		call.keepalive = time.Duration(seconds) * time.Second
	}
	// The size of a compressed message is known only once it is in memory.
	for _, name := range []string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"} {
		if encoding := r.Header.Get(name); encoding != "" && encoding != "identity" {
			if err := budget.Reserve(r.Context(), 2*maxRPCMessage); err != nil {
				return err
			}
		}
	}
	if r.URL.Path == processpbconnect.ProcessStreamInputProcedure {
		// Its body lasts: a failure must not wait for the end of that, nor a read outlast the request. HTTP/2 needs no telling.
		conn := http.NewResponseController(w)
		_ = conn.EnableFullDuplex()
		w.Header().Set("Connection", "close")
		stopReading := func() { _ = conn.SetReadDeadline(time.Now()) }
		defer stopReading()
		defer context.AfterFunc(r.Context(), stopReading)()
	}
	call.body = httpx.BufferBody(r.Request)
	r.Body = rpcBody{r.Body}
	e.rpc.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), rpcCallKey{}, call)))
	return nil
}

// rpcBody gives a refusal of memory its Connect code. No interceptor sees a unary request that could not be read.
type rpcBody struct{ io.Reader }

// Close leaves the body to the server. It would wait for the rest, before the answer is sent.
func (rpcBody) Close() error { return nil }

func (b rpcBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && sandbox.CodeOf(err) == sandbox.CodeRateLimited {
		err = connectError(context.Background(), "", err)
	}
	return n, err
}

// awaitEvent returns the next event of a stream that has begun, and calls
// keepalive whenever none has come for as long as the client asked.
func awaitEvent[T any](ctx context.Context, next func(context.Context) (T, error), keepalive func() error) (T, error) {
	for {
		wait, cancel := context.WithTimeout(ctx, callOf(ctx).keepalive)
		event, err := next(wait)
		cancel()
		if notRunning(err) {
			// Clients take a dropped connection, and no other ending, as their cue
			// to check the sandbox's health and report that it has gone.
			panic(http.ErrAbortHandler)
		}
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return event, err
		}
		if err := keepalive(); err != nil {
			return event, err
		}
	}
}

// rpcErrors gives the failures of RPC methods their Connect codes.
type rpcErrors struct{}

func (rpcErrors) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, in connect.AnyRequest) (connect.AnyResponse, error) {
		out, err := next(ctx, in)
		return out, connectError(ctx, in.Spec().Procedure, err)
	}
}

func (rpcErrors) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return connectError(ctx, conn.Spec().Procedure, next(ctx, conn))
	}
}

func (rpcErrors) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

var connectCodes = map[sandbox.Code]connect.Code{
	sandbox.CodeInvalid:         connect.CodeInvalidArgument,
	sandbox.CodeTooLarge:        connect.CodeInvalidArgument,
	sandbox.CodeUnsupported:     connect.CodeUnimplemented,
	sandbox.CodeUnknownUser:     connect.CodeUnauthenticated,
	sandbox.CodeForbidden:       connect.CodePermissionDenied,
	sandbox.CodeNotFound:        connect.CodeNotFound,
	sandbox.CodeCommandNotFound: connect.CodeNotFound,
	sandbox.CodeFileNotFound:    connect.CodeNotFound,
	sandbox.CodeAlreadyExists:   connect.CodeAlreadyExists,
	sandbox.CodeConflict:        connect.CodeFailedPrecondition,
	sandbox.CodeDiskFull:        connect.CodeFailedPrecondition,
	sandbox.CodeRewound:         connect.CodeAborted,
	sandbox.CodeQuotaExceeded:   connect.CodeResourceExhausted,
	sandbox.CodeRateLimited:     connect.CodeResourceExhausted,
	sandbox.CodeTimeout:         connect.CodeDeadlineExceeded,
	sandbox.CodeInternal:        connect.CodeInternal,
}

func connectError(ctx context.Context, procedure string, err error) error {
	if _, coded := errors.AsType[*connect.Error](err); coded || err == nil {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failure := visible(procedure, err)
	if notRunning(failure) {
		return connect.NewError(connect.CodeUnavailable, errors.New(describeNotRunning(failure)))
	}
	code, ok := connectCodes[failure.Code]
	if !ok {
		code = connect.CodeUnavailable
	}
	return connect.NewError(code, errors.New(describe(failure)))
}
