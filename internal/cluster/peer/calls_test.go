package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	echo  = Call[string, string]("echo")
	store = Upload[string, int64]("store")
	fetch = Download[string]("fetch")
	talk  = Stream[string, string]("talk")
)

func serve(t *testing.T, add func(Routes)) Target {
	a := newAuthority(t)
	return link(t, a.trusting(a.certificate(Control)), a.trusting(a.certificate(Node)), add)
}

func TestErrorsKeepTheirMeaning(t *testing.T) {
	shown := &sandbox.Error{Code: sandbox.CodeSandboxGone, Message: "gone", Hint: "hint", RetryAfter: time.Second, Cause: sandbox.CauseTimeout}
	failures := map[string]error{"shown": fmt.Errorf("wrapped: %w", shown), "not here": fmt.Errorf("wrapped: %w", sandbox.ErrNotHere), "internal": errors.New("a fault")}
	to, ctx := serve(t, func(routes Routes) {
		echo.Handle(routes, func(_ context.Context, in string) (string, error) { return "", failures[in] })
		store.Handle(routes, func(_ context.Context, in string, _ Content) (int64, error) { return 0, failures[in] })
		fetch.Handle(routes, func(_ context.Context, in string, _ func() io.Writer) error { return failures[in] })
		talk.Handle(routes, func(_ context.Context, in string, _ Accept[string]) error { return failures[in] })
	}), t.Context()
	for kind, call := range map[string]func(string) error{
		"call":     func(in string) error { _, err := echo.Do(ctx, to, in); return err },
		"upload":   func(in string) error { _, err := store.Do(ctx, to, in, strings.NewReader("x")); return err },
		"download": func(in string) error { return fetch.Do(ctx, to, in, nil) },
		"stream":   func(in string) error { _, _, err := talk.Open(ctx, to, in); return err },
	} {
		if got, _ := errors.AsType[*sandbox.Error](call("shown")); got == nil || *got != *shown {
			t.Errorf("a %s gave %+v", kind, got)
		}
		if err := call("not here"); !errors.Is(err, sandbox.ErrNotHere) {
			t.Errorf("a %s gave %v", kind, err)
		}
		if err := call("internal"); sandbox.CodeOf(err) != sandbox.CodeInternal || err.Error() != "node n: a fault" {
			t.Errorf("a %s gave %v", kind, err)
		}
	}
	if _, err := Call[string, string]("newer").Do(ctx, to, ""); sandbox.CodeOf(err) != sandbox.CodeUnavailable || errors.Is(err, sandbox.ErrNotHere) {
		t.Errorf("an unknown call gave %v", err)
	}
}

// countedReader gives zeros, and counts the calls for them.
type countedReader struct{ reads atomic.Int32 }

func (r *countedReader) Read(p []byte) (int, error) {
	r.reads.Add(1)
	clear(p)
	return len(p), nil
}

func TestUploads(t *testing.T) {
	received := make(chan error, 1)
	to, ctx := serve(t, func(routes Routes) {
		store.Handle(routes, func(_ context.Context, in string, content Content) (int64, error) {
			switch in {
			case "refuse":
				return 0, sandbox.ErrNotHere
			case "leave":
				_, err := io.CopyN(io.Discard, content, 1)
				return 0, errors.Join(err, sandbox.ErrNotHere)
			}
			n, err := io.Copy(io.Discard, content)
			received <- err
			return n, err
		})
	}), t.Context()

	content, elsewhere := &countedReader{}, to
	elsewhere.Node = "m"
	for range 50 {
		for _, target := range []Target{to, elsewhere} {
			if _, err := store.Do(ctx, target, "refuse", content); !errors.Is(err, sandbox.ErrNotHere) || content.reads.Load() > 0 {
				t.Fatalf("a refused upload read %d times, and gave %v", content.reads.Load(), err)
			}
		}
	}
	if n, err := store.Do(ctx, to, "", io.LimitReader(content, 3<<20)); n != 3<<20 || errors.Join(err, <-received) != nil {
		t.Errorf("%d bytes arrived: %v", n, err)
	}
	if _, err := store.Do(ctx, to, "leave", content); sandbox.CodeOf(err) != sandbox.CodeUnavailable || errors.Is(err, sandbox.ErrNotHere) {
		t.Errorf("an upload that can't be repeated gave %v", err)
	}
	for want, failure := range map[sandbox.Code]error{sandbox.CodeInvalid: io.ErrUnexpectedEOF, sandbox.CodeTooLarge: sandbox.Errorf(sandbox.CodeTooLarge, "")} {
		_, err := store.Do(ctx, to, "", io.MultiReader(io.LimitReader(content, 1<<20), iotest.ErrReader(failure)))
		if seen := <-received; sandbox.CodeOf(err) != want || seen == nil {
			t.Errorf("content that broke off gave %v, and the node saw %v", err, seen)
		}
	}
}

func TestABrokenDownloadIsAnError(t *testing.T) {
	content := strings.Repeat("x", 1<<20)
	to := serve(t, func(routes Routes) {
		fetch.Handle(routes, func(_ context.Context, in string, begin func() io.Writer) error {
			_, err := io.WriteString(begin(), in)
			if in != content {
				return sandbox.ErrNotHere
			}
			return err
		})
	})
	// The short ones never leave the node's buffer.
	for _, sent := range []string{content, "", "x", content[1:]} {
		var got bytes.Buffer
		err := fetch.Do(t.Context(), to, sent, func() io.Writer { return &got })
		if sent == content && (err != nil || got.String() != content) ||
			sent != content && (sandbox.CodeOf(err) != sandbox.CodeUnavailable || errors.Is(err, sandbox.ErrNotHere)) {
			t.Errorf("of %d bytes %d arrived: %v", len(sent), got.Len(), err)
		}
	}
}

func TestCallsAndStreamsEndWithTheirNode(t *testing.T) {
	entered, left := make(chan struct{}), make(chan struct{})
	to := serve(t, func(routes Routes) {
		echo.Handle(routes, func(ctx context.Context, _ string) (string, error) {
			close(entered)
			<-ctx.Done()
			close(left)
			return "", ctx.Err()
		})
		talk.Handle(routes, func(ctx context.Context, in string, accept Accept[string]) error {
			conn, err := accept(ctx, in+" back")
			if err == nil {
				_, err = io.Copy(conn, conn)
			}
			return err
		})
	})
	alive, lose := context.WithCancel(t.Context())
	to.Alive = alive
	opening, opened := context.WithCancel(t.Context())
	out, conn, err := talk.Open(opening, to, "hello")
	opened()
	if err != nil || out != "hello back" {
		t.Fatalf("got %q, %v", out, err)
	}
	defer conn.Close()
	word := []byte("ping")
	must(conn.Write(word))
	must(io.ReadFull(conn, word))

	go func() {
		<-entered
		lose()
	}()
	// It may have had its effect, so it must not be repeated.
	if _, err := echo.Do(t.Context(), to, ""); sandbox.CodeOf(err) != sandbox.CodeUnavailable || errors.Is(err, sandbox.ErrNotHere) {
		t.Errorf("the call gave %v", err)
	}
	<-left
	if _, err := conn.Read(word); err == nil {
		t.Error("the stream goes on")
	}
}
