package agent

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// scripted returns a client of an agent that answers every request with frames,
// and then hangs up or falls silent.
func scripted(t *testing.T, frames []byte, hangUp bool) *Client {
	pool := NewPool(func(context.Context) (net.Conn, error) {
		host, guest := net.Pipe()
		go func() {
			defer guest.Close()
			if _, _, err := wire.NewConn(guest).Read(); err != nil {
				return
			}
			go func() {
				_, _ = guest.Write(frames)
				if hangUp {
					guest.Close()
				}
			}()
			_, _ = io.Copy(io.Discard, guest)
		}()
		return host, nil
	}, 1)
	t.Cleanup(pool.Close)
	return NewClient(pool)
}

func frame(kind wire.Kind, payload string) []byte {
	return wire.AppendFrame(nil, kind, []byte(payload))
}

func output(stream OutputStream, offset uint64, data string) []byte {
	return wire.AppendFrame(nil, wire.KindOutput, binary.BigEndian.AppendUint64([]byte{byte(stream)}, offset), []byte(data))
}

func TestAMisbehavingAgentFailsTheCall(t *testing.T) {
	run := func(c *Client) error {
		_, err := c.Run(t.Context(), CommandSpec{Shell: "true"}, io.Discard, io.Discard)
		return err
	}
	read := func(c *Client) error {
		file, err := c.Files("").Read(t.Context(), "/f", Range{})
		if err == nil {
			defer file.Close()
			_, err = io.ReadAll(file)
		}
		return err
	}
	list := func(c *Client) error {
		_, err := c.Files("").List(t.Context(), "/", 1)
		return err
	}
	scan := func(c *Client) error { return c.Scan(t.Context(), func(ScanEntry) error { return nil }) }
	ping := func(c *Client) error { return c.Ping(t.Context()) }

	ok, end := frame(wire.KindReply, `{}`), frame(wire.KindEnd, "")
	attached := frame(wire.KindReply, `{"command":{"id":"c","pid":2}}`)
	file := frame(wire.KindReply, `{"info":{"path":"/f","name":"f","size":4},"length":4}`)
	for name, test := range map[string]struct {
		call   func(*Client) error
		frames [][]byte
		want   string
	}{
		"a huge frame":           {ping, [][]byte{{byte(wire.KindReply), 255, 255, 255, 255}}, "malformed"},
		"a forged code":          {ping, [][]byte{frame(wire.KindError, `{"code":"sandbox_gone","message":"a\u001bb"}`)}, "ab"},
		"output out of place":    {run, [][]byte{attached, output(Stdout, 5, "x")}, "malformed"},
		"an unknown stream":      {run, [][]byte{attached, output(9, 0, "x")}, "malformed"},
		"more than the window":   {run, [][]byte{attached, output(Stdout, 0, strings.Repeat("x", wire.Window+1))}, "window"},
		"an end with no exit":    {run, [][]byte{attached, end}, "broke"},
		"an impossible exit":     {run, [][]byte{attached, frame(wire.KindReply, `{"cause":"exit","code":-4}`)}, "malformed"},
		"a stream that breaks":   {run, [][]byte{attached}, "broke"},
		"a file cut off":         {read, [][]byte{file, frame(wire.KindData, "ab")}, "broke"},
		"a short file":           {read, [][]byte{file, frame(wire.KindData, "ab"), end}, "less data"},
		"a long file":            {read, [][]byte{file, frame(wire.KindData, "abcde"), end}, "more data"},
		"empty frames":           {read, [][]byte{file, frame(wire.KindData, "")}, "malformed"},
		"a listing that escapes": {list, [][]byte{ok, frame(wire.KindData, `{"path":"/a/../..","name":".."}`+"\n"), end}, "malformed"},
		"a scan that escapes":    {scan, [][]byte{ok, frame(wire.KindData, string(ScanEntry{Path: "../x"}.Append(nil))), end}, "malformed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			err := test.call(scripted(t, bytes.Join(test.frames, nil), strings.Contains(test.want, "broke")))
			if sandbox.CodeOf(err) != sandbox.CodeUnavailable || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %s: %v", sandbox.CodeOf(err), err)
			}
		})
	}
	t.Run("silence", func(t *testing.T) {
		for _, err := range []error{
			ping(scripted(t, ok[:3], false).WithTimeout(50 * time.Millisecond)),
			read(scripted(t, file, false).WithTimeout(50 * time.Millisecond)),
		} {
			if sandbox.CodeOf(err) != sandbox.CodeTimeout {
				t.Errorf("got %v", err)
			}
		}
	})
}

type transportFunc func(Use) (Conn, error)

func (f transportFunc) Acquire(_ context.Context, use Use) (Conn, error) { return f(use) }

func TestAStreamThatTheAgentDropsAttachesAgain(t *testing.T) {
	attached := frame(wire.KindReply, `{"command":{"id":"c","pid":2}}`)
	dropping := scripted(t, slices.Concat(attached, frame(wire.KindEnd, "")), false)
	ending := scripted(t, slices.Concat(attached, frame(wire.KindReply, `{"cause":"exit","code":3}`)), false)
	next := dropping
	c := NewClient(transportFunc(func(use Use) (Conn, error) {
		defer func() { next = ending }()
		return next.transport.Acquire(t.Context(), use)
	}))
	if exit, err := c.Run(t.Context(), CommandSpec{Shell: "true"}, io.Discard, io.Discard); err != nil || exit.Code != 3 {
		t.Errorf("got %+v, %v", exit, err)
	}
}

func TestABrokenStreamTellsWhyTheSandboxWent(t *testing.T) {
	gone := sandbox.Gone("s", sandbox.Ending{Cause: sandbox.CauseOutOfMemory})
	dying := scripted(t, frame(wire.KindReply, `{"command":{"id":"c","pid":2}}`), true)
	c := NewClient(transportFunc(func(use Use) (Conn, error) {
		if !use.Wake {
			return nil, gone
		}
		return dying.transport.Acquire(t.Context(), use)
	}))
	if _, err := c.Run(t.Context(), CommandSpec{Shell: "true"}, io.Discard, io.Discard); !errors.Is(err, gone) {
		t.Errorf("got %v", err)
	}
}

func TestBadCommandsAreRefusedBeforeAnyConnection(t *testing.T) {
	for _, spec := range []CommandSpec{
		{}, {Args: []string{""}}, {Args: []string{"a"}, Shell: "b"}, {Shell: "a\x00"}, {Shell: "\xff"}, {Shell: "a", ID: "../x"},
		{Shell: "a", Timeout: -1}, {Shell: "a", Env: map[string]string{"A=B": ""}}, {Terminal: &TerminalSize{Cols: -1}},
	} {
		if _, err := NewClient(nil).Start(t.Context(), spec); sandbox.CodeOf(err) != sandbox.CodeInvalid {
			t.Errorf("%+v: got %v", spec, err)
		}
	}
}
