package peer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// echoStream sends back what it reads. "refuse" is refused, and "trail" sends more after the call's end.
func echoStream(ctx context.Context, in string, accept Accept[string]) error {
	if in == "refuse" {
		return sandbox.Errorf(sandbox.CodeConflict, "refused")
	}
	conn, err := accept(ctx, in+" back")
	if err != nil {
		return err
	}
	_, err = io.Copy(conn, conn)
	if in == "trail" {
		_, err = io.WriteString(conn, "for the next call")
	}
	return err
}

// countDials counts the connections, and so the handshakes, of to's client from now on.
func countDials(to Target) *atomic.Int32 {
	dials, dial := new(atomic.Int32), to.Client.dialPlain
	to.Client.dialPlain = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return dial(ctx, network, address)
	}
	return dials
}

func expectEcho(t *testing.T, conn io.ReadWriter, text string) {
	t.Helper()
	go func() { _, _ = io.WriteString(conn, text) }() // The read shows a failure.
	got := make([]byte, len(text))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != text {
		t.Fatalf("got %.40q, want %.40q: %v", got, text, err)
	}
}

// talkOnce makes one whole call, and releases its connection.
func talkOnce(t *testing.T, to Target, in string, reusable bool) Conn {
	t.Helper()
	out, conn, err := talk.Acquire(t.Context(), to, in)
	if err != nil || out != in+" back" {
		t.Fatalf("got %q: %v", out, err)
	}
	must(io.WriteString(conn, "ping"))
	got := make([]byte, 4)
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != "ping" {
		t.Fatalf("got %q: %v", got, err)
	}
	conn.Release(reusable)
	return conn
}

func TestOnlyACleanCallLeavesItsConnection(t *testing.T) {
	to := serve(t, func(routes Routes) { talk.Handle(routes, echoStream) })
	dials := countDials(to)
	expectDials := func(want int32, after string) {
		t.Helper()
		talkOnce(t, to, "next", true)
		if got := dials.Load(); got != want {
			t.Fatalf("%d connections after %s, want %d", got, after, want)
		}
	}

	released := talkOnce(t, to, "first", true)
	if _, err := io.WriteString(released, "late"); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a write after the release gave %v", err)
	}
	released.Close()
	expectDials(1, "a clean call")

	if _, _, err := talk.Acquire(t.Context(), to, "refuse"); sandbox.CodeOf(err) != sandbox.CodeConflict {
		t.Errorf("the refusal became %v", err)
	}
	expectDials(1, "a refusal")

	talkOnce(t, to, "abandoned", false)
	expectDials(2, "an abandoned call")

	talkOnce(t, to, "trail", true)
	expectDials(3, "a call whose data went on")
}

func TestAStreamCarriesMoreThanAFrame(t *testing.T) {
	to := serve(t, func(routes Routes) { talk.Handle(routes, echoStream) })
	_, conn, err := talk.Acquire(t.Context(), to, "")
	must(0, err)
	defer conn.Release(false)
	expectEcho(t, conn, strings.Repeat("0123456789", maxFrameSize/4))
}

// An older node answers every offer with the raw protocol.
func TestAnOlderNodeGetsAConnectionForEachCall(t *testing.T) {
	to := serve(t, func(routes Routes) {
		routes.add("talk", func(w http.ResponseWriter, r *http.Request) error {
			in := must(readArgument[string](r))
			conn, _, err := http.NewResponseController(w).Hijack()
			if err != nil {
				return err
			}
			defer conn.Close()
			fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: brig-stream\r\nBrig-Value: %s\r\n\r\n", must(encodeValue(in+" back")))
			_, _ = io.Copy(conn, conn) // It ends when the caller closes.
			return nil
		})
	})
	dials := countDials(to)
	talkOnce(t, to, "first", true)
	talkOnce(t, to, "second", true)
	if dials.Load() != 2 {
		t.Errorf("%d connections", dials.Load())
	}
}

// An older replica offers only the raw protocol, and speaks it whatever the answer.
func TestAnOlderReplicaGetsNoFrames(t *testing.T) {
	to := serve(t, func(routes Routes) { talk.Handle(routes, echoStream) })
	conn := must(to.Client.dial(t.Context(), "tcp", to.Address))
	defer conn.Close()
	must(io.WriteString(conn, "POST /peer/v1/talk HTTP/1.1\r\nHost: n\r\nBrig-Node: n\r\nConnection: Upgrade\r\nUpgrade: brig-stream\r\nContent-Length: 2\r\n\r\n\"\""))
	response := must(http.ReadResponse(bufio.NewReader(conn), nil))
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		t.Fatal(response.Status)
	}
	expectEcho(t, conn, "ping")
}

func TestAnOlderReplicaWaitsOutADrain(t *testing.T) {
	failure := FailureOf(errors.Join(sandbox.Errorf(sandbox.CodeNoCapacity, "drained"), ErrDraining))
	if err := failure.Err(); !errors.Is(err, ErrDraining) || sandbox.CodeOf(err) != sandbox.CodeNoCapacity {
		t.Errorf("this release reads %v", err)
	}
	failure.Draining = false
	if err := failure.Err(); !errors.Is(err, sandbox.ErrNotHere) {
		t.Errorf("one that does not know the field reads %v", err)
	}
}
