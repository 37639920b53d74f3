package peer

import (
	"bytes"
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

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// dialTimeout bounds the wait for a node's first sign of life in a call, and a dial with its handshake.
	dialTimeout = 3 * time.Second
	// idleTimeout is how long a client keeps a connection that no call uses.
	idleTimeout = time.Minute
)

// DialFunc opens a connection without TLS, as [net.Dialer.DialContext] does.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Client calls nodes. It is safe for concurrent use.
type Client struct {
	dialPlain DialFunc
	tls       *tls.Config
	transport *http.Transport
	streams   streamPool
}

// NewClient returns a client that speaks as id over the connections that dial opens.
func NewClient(id Identity, dial DialFunc) *Client {
	c := &Client{dialPlain: dial, tls: id.clientConfig()}
	c.transport = &http.Transport{
		DialTLSContext:        c.dial,
		MaxIdleConnsPerHost:   8,
		IdleConnTimeout:       idleTimeout,
		ExpectContinueTimeout: time.Hour,
		DisableCompression:    true,
	}
	return c
}

// Close drops the idle connections.
func (c *Client) Close() {
	c.transport.CloseIdleConnections()
	c.streams.close()
}

// dial fails with [sandbox.ErrNotHere], since nothing has been sent.
func (c *Client) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	plain, err := c.dialPlain(ctx, network, address)
	if err != nil {
		return nil, errors.Join(sandbox.ErrNotHere, err)
	}
	conn := tls.Client(plain, c.tls)
	if err := conn.HandshakeContext(ctx); err != nil {
		plain.Close()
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

func (t Target) newRequest(ctx context.Context, name string, body io.Reader) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+t.Address+pathPrefix+name, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set(nodeHeader, t.Node)
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
	return request, nil
}

// call sends in as the request's body, and gives read the body of the answer.
func (t Target) call(ctx context.Context, name string, in any, read func(io.Reader) error) error {
	argument, err := json.Marshal(in)
	if err != nil {
		return err
	}
	body := &requestBody{from: bytes.NewReader(argument)}
	request, err := t.newRequest(ctx, name, body)
	if err != nil {
		return err
	}
	request.ContentLength = int64(len(argument))

	// A node asks for the argument at once. One that does not is silent, whatever its lease says.
	alive, giveUp := context.WithCancel(t.Alive)
	defer giveUp()
	silence := time.AfterFunc(dialTimeout, func() {
		if body.stopIfUnsent() {
			giveUp()
		}
	})
	defer silence.Stop()
	t.Alive = alive
	return t.roundTrip(request, body, read)
}

// roundTrip sends a request, and holds its body back until the node asks for
// it. So a connection whose node has stopped fails with [sandbox.ErrNotHere].
func (t Target) roundTrip(request *http.Request, body *requestBody, read func(io.Reader) error) error {
	request.Header.Set("Expect", "100-continue")
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	defer context.AfterFunc(t.Alive, cancel)()

	response, err := t.Client.transport.RoundTrip(request.WithContext(ctx))
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return t.readFailure(response)
		}
		err = read(response.Body)
	}
	if err == nil {
		return nil
	}
	if err := request.Context().Err(); err != nil {
		return err
	}
	err = fmt.Errorf("node %s: %w", t.Node, err)
	if sent, _ := body.stop(); !sent {
		return errors.Join(sandbox.ErrNotHere, err)
	}
	broken := sandbox.Errorf(sandbox.CodeUnavailable, "the connection to a node broke during the request").
		WithHint("The request may or may not have taken effect. Look, and try again.")
	return errors.Join(broken, err)
}

// readFailure returns the error that a node answered with.
func (t Target) readFailure(response *http.Response) error {
	var failure Failure
	if err := json.NewDecoder(response.Body).Decode(&failure); err != nil {
		return fmt.Errorf("node %s answered %s", t.Node, response.Status)
	}
	return failure.from(t.Node)
}

func decodeInto(out any) func(io.Reader) error {
	return func(body io.Reader) error {
		data, err := io.ReadAll(body)
		if err != nil {
			return err
		}
		return json.Unmarshal(data, out)
	}
}

// Do makes the call.
func (c Call[In, Out]) Do(ctx context.Context, to Target, in In) (Out, error) {
	var out Out
	err := to.call(ctx, string(c), in, decodeInto(&out))
	return out, err
}

// Do makes the call, and calls begin for where the content goes once the node has begun to send it.
func (d Download[In]) Do(ctx context.Context, to Target, in In, begin func() io.Writer) error {
	return to.call(ctx, string(d), in, func(body io.Reader) error {
		_, err := io.Copy(begin(), body)
		return err
	})
}

// Do makes the call. After [sandbox.ErrNotHere] or no_capacity nothing has been
// read from content, so another node can be given it.
func (u Upload[In, Out]) Do(ctx context.Context, to Target, in In, content io.Reader) (out Out, err error) {
	body := &requestBody{from: content}
	request, err := to.newRequest(ctx, string(u), body)
	if err != nil {
		return out, err
	}
	value, err := encodeValue(in)
	if err != nil {
		return out, err
	}
	request.Header.Set(valueHeader, value)
	request.TransferEncoding = []string{"chunked"} // Otherwise the transport reads a byte to choose.

	err = to.roundTrip(request, body, decodeInto(&out))
	sent, readErr := body.stop()
	switch {
	case err == nil:
	case readErr != nil && sandbox.CodeOf(readErr) != sandbox.CodeInternal:
		err = readErr
	case readErr != nil:
		err = sandbox.Errorf(sandbox.CodeInvalid, "the content broke off: %v", readErr)
	case sent && errors.Is(err, sandbox.ErrNotHere):
		err = sandbox.Errorf(sandbox.CodeUnavailable, "the node went away during the upload").WithHint("Try again.")
	case sent && sandbox.CodeOf(err) == sandbox.CodeNoCapacity:
		err = sandbox.Errorf(sandbox.CodeUnavailable, "the node could not finish the upload: %v", err).WithHint("Try again.")
	}
	return out, err
}

// requestBody records whether the transport has read from it, and keeps the transport from it after the call.
type requestBody struct {
	from io.Reader

	mu            sync.Mutex
	sent, stopped bool
	err           error
}

func (b *requestBody) Read(p []byte) (int, error) {
	if !b.markSent() {
		return 0, net.ErrClosed
	}
	n, err := b.from.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.mu.Lock()
		b.err = err
		b.mu.Unlock()
	}
	return n, err
}

// markSent reports false after stop.
func (b *requestBody) markSent() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return false
	}
	b.sent = true
	return true
}

// stop fails all later reads. It reports whether there was one, and the source's error.
func (b *requestBody) stop() (sent bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
	return b.sent, b.err
}

// stopIfUnsent is stop, unless there has been a read.
func (b *requestBody) stopIfUnsent() (stopped bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.sent {
		b.stopped = true
	}
	return !b.sent
}
