package peer

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/brig-sandbox/brig/internal/lib/relay"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const dialTimeout = 3 * time.Second

// Client calls nodes. It is safe for concurrent use.
type Client struct {
	dialer    *tls.Dialer
	transport *http.Transport
}

// NewClient returns a client that speaks as id.
func NewClient(id Identity) *Client {
	c := &Client{dialer: &tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: id.clientConfig()}}
	c.transport = &http.Transport{
		DialTLSContext: c.dial, MaxIdleConnsPerHost: 8, IdleConnTimeout: time.Minute,
		ExpectContinueTimeout: time.Hour, DisableCompression: true,
	}
	return c
}

// Close drops the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// dial fails with [sandbox.ErrNotHere], since nothing has been sent.
func (c *Client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := c.dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, errors.Join(sandbox.ErrNotHere, err)
	}
	return conn, nil
}

// Target is a node to call. A call that fails with [sandbox.ErrNotHere] has had no effect.
type Target struct {
	Client        *Client
	Node, Address string
	// Alive ends when the node is lost, and every call and stream with it.
	Alive context.Context
}

func (t Target) request(ctx context.Context, name string, body io.Reader) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+t.Address+pathPrefix+name, body)
	if err == nil {
		request.Header.Set(nodeHeader, t.Node)
		propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
	}
	return request, err
}

func (t Target) requestWith(ctx context.Context, name string, in any) (*http.Request, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	return t.request(ctx, name, bytes.NewReader(body))
}

// exchange sends a request and gives read the body of its answer.
func (t Target) exchange(request *http.Request, read func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	defer context.AfterFunc(t.Alive, cancel)()
	response, err := t.Client.transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return t.broke(request.Context(), err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return t.refusal(response)
	}
	if err := read(response.Body); err != nil {
		return t.broke(request.Context(), err)
	}
	return nil
}

func (t Target) broke(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, sandbox.ErrNotHere):
		return err
	default:
		return errors.Join(sandbox.Errorf(sandbox.CodeUnavailable, "the connection to a node broke during the request").
			WithHint("The request may or may not have taken effect. Look, and try again."), fmt.Errorf("node %s: %w", t.Node, err))
	}
}

func (t Target) refusal(response *http.Response) error {
	var failure Failure
	if json.NewDecoder(response.Body).Decode(&failure) != nil {
		return fmt.Errorf("node %s answered %s", t.Node, response.Status)
	}
	failure.Detail = "node " + t.Node + ": " + failure.Detail
	return failure.Err()
}

func decodeInto(out any) func(io.Reader) error {
	return func(body io.Reader) error {
		data, err := io.ReadAll(body)
		return cmp.Or(err, json.Unmarshal(data, out))
	}
}

// Do makes the call.
func (c Call[In, Out]) Do(ctx context.Context, to Target, in In) (out Out, err error) {
	request, err := to.requestWith(ctx, string(c), in)
	if err == nil {
		err = to.exchange(request, decodeInto(&out))
	}
	return out, err
}

// Do makes the call. After [sandbox.ErrNotHere] nothing has been read from content.
func (u Upload[In, Out]) Do(ctx context.Context, to Target, in In, content io.Reader) (out Out, err error) {
	source := &watchedReader{from: content}
	request, err := to.request(ctx, string(u), source)
	if err != nil {
		return out, err
	}
	value, err := encodeValue(in)
	if err != nil {
		return out, err
	}
	request.Header.Set(valueHeader, value)
	request.Header.Set("Expect", "100-continue")
	request.TransferEncoding = []string{"chunked"} // Otherwise the transport reads a byte to choose.
	err = to.exchange(request, decodeInto(&out))
	switch began, failure := source.stop(); {
	case err == nil:
	case failure != nil && sandbox.CodeOf(failure) != sandbox.CodeInternal:
		err = failure
	case failure != nil:
		err = sandbox.Errorf(sandbox.CodeInvalid, "the content broke off: %v", failure)
	case began && errors.Is(err, sandbox.ErrNotHere):
		err = sandbox.Errorf(sandbox.CodeUnavailable, "the node went away during the upload").WithHint("Try again.")
	}
	return out, err
}

// watchedReader tells what became of content, and keeps the transport from it after the call.
type watchedReader struct {
	from io.Reader

	mu             sync.Mutex
	began, stopped bool
	failure        error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	w.mu.Lock()
	stopped := w.stopped
	w.began = true
	w.mu.Unlock()
	if stopped {
		return 0, net.ErrClosed
	}
	n, err := w.from.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.mu.Lock()
		w.failure = err
		w.mu.Unlock()
	}
	return n, err
}

func (w *watchedReader) stop() (began bool, failure error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	return w.began, w.failure
}

// Do makes the call, and calls begin for where the content goes once the node has begun to send it.
func (d Download[In]) Do(ctx context.Context, to Target, in In, begin func() io.Writer) error {
	request, err := to.requestWith(ctx, string(d), in)
	if err != nil {
		return err
	}
	return to.exchange(request, func(body io.Reader) error {
		_, err := io.Copy(begin(), body)
		return err
	})
}

// Open makes the call, which must be safe to repeat: it fails with
// [sandbox.ErrNotHere] whenever the connection does. ctx covers only the opening.
func (s Stream[In, Out]) Open(ctx context.Context, to Target, in In) (out Out, _ net.Conn, err error) {
	request, err := to.requestWith(ctx, string(s), in)
	if err != nil {
		return out, nil, err
	}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", streamProtocol)
	raw, err := to.Client.dial(ctx, "tcp", to.Address)
	if err != nil {
		return out, nil, cmp.Or(ctx.Err(), err)
	}
	conn := &streamConn{Conn: raw, unwatch: context.AfterFunc(to.Alive, func() { relay.Abort(raw) })}
	opened := context.AfterFunc(ctx, func() { relay.Abort(raw) })
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(bufio.NewReader(conn), request)
	}
	switch {
	case err != nil:
		err = errors.Join(sandbox.ErrNotHere, err)
	case response.StatusCode != http.StatusSwitchingProtocols:
		err = to.refusal(response)
	default:
		err = decodeValue(response.Header.Get(valueHeader), &out)
	}
	if !opened() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return out, nil, err
	}
	return out, conn, nil
}

type streamConn struct {
	net.Conn
	unwatch func() bool
}

// Close sends no closing message, for which it could have to wait.
func (c *streamConn) Close() error {
	c.unwatch()
	return c.Conn.(*tls.Conn).NetConn().Close()
}
