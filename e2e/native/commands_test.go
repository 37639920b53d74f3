//go:build e2e

package native

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestCommands(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, server *harness.Server) {
		r := newRig(t, server)
		r.create(v1.CreateSandboxRequest{Env: map[string]string{"FROM_SANDBOX": "s", "BOTH": "sandbox"}})
		r.run(map[string]func(*rig){
			"one curl call":                        testOneCurlCall,
			"user, directory and environment":      testPlace,
			"input and output are byte-exact":      testByteExact,
			"a stream as JSON, and raw":            testStreamFormats,
			"bulk input and output":                testBulk,
			"long output is cut and says so":       testTruncation,
			"background, stdin and re-attach":      testBackground,
			"each ending has its cause":            testEndings,
			"a daemon holding the pipes":           testDaemon,
			"kill ends all that it started":        testKillTree,
			"a slow reader holds the command back": testBackPressure,
			"the log says what it dropped":         testDropped,
			"broken connections lose nothing":      testReattach,
			"a lost answer runs nothing twice":     testIdempotentExec,
			"terminal":                             testTerminal,
			"terminal in a browser":                testBrowserTerminal,
		})
	})
}

func testOneCurlCall(r *rig) {
	resp, body := r.raw("POST", "/sandboxes/"+r.id+"/exec", `{"command": "echo '<é>'; echo no >&2; exit 3"}`)
	equal(r, "status", resp.StatusCode, http.StatusOK)
	var answer map[string]any
	r.check(json.Unmarshal([]byte(body), &answer))
	for key, want := range map[string]any{"stdout": "<é>\n", "stderr": "no\n", "exit_code": 3.0, "cause": "exit", "truncated": false, "stdout_base64": nil} {
		equal(r, key, answer[key], want)
	}
}

func testPlace(r *rig) {
	request := posix(`echo $(id -un) $PWD $FROM_SANDBOX $BOTH`)
	equal(r, "defaults", r.exec(v1.ExecRequest{CommandRequest: request}).Stdout, "user /home/user s sandbox\n")
	request.User, request.Cwd, request.Env = "root", "/etc", map[string]string{"BOTH": "command"}
	equal(r, "as asked", r.exec(v1.ExecRequest{CommandRequest: request}).Stdout, "root /etc s command\n")
	echo := v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: []string{"printf", "%s|", "$(id)", "a b", ""}}}
	equal(r, "arguments", r.exec(echo).Stdout, "$(id)|a b||")
	request.User = "nobody-here"
	r.failsWith(v1.CodeUnknownUser, second(r.Exec(r.ctx, r.id, v1.ExecRequest{CommandRequest: request})))
}

func testStreamFormats(r *rig) {
	const request = `{"args": ["sh", "-c", "echo é; printf '\\377' >&2"]}`
	for accept, want := range map[string][]string{
		v1.MediaTypeStream:    {`"text":"é\n"}` + "\n", `"base64":"/w=="}` + "\n"},
		v1.MediaTypeRawOutput: {`"raw_bytes":3}` + "\né\n{", `"raw_bytes":1}` + "\n\xff{"},
	} {
		resp, body := r.raw("POST", "/sandboxes/"+r.id+"/exec/stream", request, "Accept", accept)
		equal(r, "type", resp.Header.Get("Content-Type"), accept)
		for _, part := range want {
			r.contains(accept, body, part)
		}
	}
}

// testBulk keeps every event, so it shows memory that is used again too soon.
func testBulk(r *rig) {
	data := noise(12 << 20)
	request := posix("cat")
	request.OpenStdin = true
	output := must(r.Stream(r.ctx, r.id, request))(r)
	defer output.Close()
	sent := make(chan error, 1)
	go func() {
		stdin := r.Stdin(r.ctx, r.id, &output.Command)
		sent <- errors.Join(second(stdin.Write(data)), stdin.Close())
	}()
	var pieces [][]byte
	for event := must(output.Next())(r); event.Exit == nil; event = must(output.Next())(r) {
		pieces = append(pieces, event.Bytes())
	}
	r.check(<-sent)
	equal(r, "the output is the input", bytes.Equal(bytes.Join(pieces, nil), data), true)
}

func testByteExact(r *rig) {
	data := noise(700_000)
	result := r.exec(v1.ExecRequest{CommandRequest: posix(`cat; printf '\377' >&2`), StdinBase64: data})
	equal(r, "stdout is exact", bytes.Equal(result.StdoutBytes(), data), true)
	equal(r, "stderr", string(result.StderrBytes()), "\xff")
	equal(r, "stderr as text", result.Stderr, "\uFFFD")
	equal(r, "a command that wants less input", r.exec(v1.ExecRequest{CommandRequest: posix("head -c 1 | wc -c"), StdinBase64: data}).Stdout, "1\n")
	equal(r, "no input", r.sh("cat; echo done"), "done")
}

func testTruncation(r *rig) {
	result := r.exec(v1.ExecRequest{CommandRequest: posix("yes | head -c 1500000; echo end >&2")})
	equal(r, "truncated", result.Truncated, true)
	equal(r, "kept", len(result.Stdout), v1.DefaultMaxOutputBytes)
	equal(r, "size", result.StdoutSize, 1500000)
	equal(r, "stderr", result.Stderr, "end\n")
}

// drain returns the rest of a command's output, both streams together.
func (r *rig) drain(output *client.Output, err error) (string, *v1.Exit) {
	r.Helper()
	r.check(err)
	defer output.Close()
	var all strings.Builder
	exit := must(output.Copy(&all, &all))(r)
	return all.String(), exit
}

// await reads output until it has shown want.
func (r *rig) await(output *client.Output, want string) {
	r.Helper()
	for seen := ""; !strings.Contains(seen, want); {
		event, err := output.Next()
		if err != nil {
			r.Fatalf("waiting for %q after %q: %v", want, seen, err)
		}
		seen += string(event.Bytes())
	}
}

func testBackground(r *rig) {
	request := posix("cat")
	request.OpenStdin, request.Tag = true, "echoer"
	command := must(r.StartCommand(r.ctx, r.id, request))(r)
	listed := false
	for _, c := range must(r.Commands(r.ctx, r.id))(r) {
		listed = listed || (c.ID == command.ID && c.Tag == "echoer" && c.Exit == nil && c.PID == command.PID)
	}
	equal(r, "listed as running", listed, true)

	// The same bytes at the same cursor arrive once.
	for range 2 {
		stdin := r.Stdin(r.ctx, r.id, command)
		must(io.WriteString(stdin, "0123"))(r)
	}
	_, answer := r.raw("POST", "/sandboxes/"+r.id+"/commands/"+command.ID+"/stdin?close=true", "456789")
	r.contains("the cursor", answer, `:10"`)
	all, exit := r.drain(r.Attach(r.ctx, r.id, command.ID, v1.Cursor{}))
	equal(r, "output", all, "0123456789")
	equal(r, "exit code", exit.ExitCode, 0)
	rest, _ := r.drain(r.Attach(r.ctx, r.id, command.ID, v1.Cursor{Offset: 7}))
	equal(r, "output from an offset, after the exit", rest, "789")
	equal(r, "cause", must(r.Command(r.ctx, r.id, command.ID))(r).Exit.Cause, v1.CauseExit)
	r.failsWith(v1.CodeCommandNotFound, second(r.Attach(r.ctx, r.id, "cmdnone", v1.Cursor{})))
}

func testEndings(r *rig) {
	sleeper := posix("echo up; exec sleep 600")
	output := must(r.Stream(r.ctx, r.id, sleeper))(r)
	r.await(output, "up")
	r.check(r.SignalCommand(r.ctx, r.id, output.Command.ID, "term"))
	_, exit := r.drain(output, nil)
	equal(r, "signalled", fmt.Sprintln(exit.Cause, exit.Signal, exit.ExitCode), "signal SIGTERM 143\n")

	sleeper.Timeout = 0.2
	equal(r, "timed out", r.exec(v1.ExecRequest{CommandRequest: sleeper}).Cause, v1.CauseTimeout)
	equal(r, "an exit code that looks like a signal", r.exec(v1.ExecRequest{CommandRequest: posix("exit 137")}).Cause, v1.CauseExit)
}

func testDaemon(r *rig) {
	pid := r.sh("setsid sleep 600 & echo $!")
	r.sh("kill " + pid)
}

func testKillTree(r *rig) {
	output := must(r.Stream(r.ctx, r.id, posix(`(setsid sh -c 'echo $$ >/tmp/escaped; echo up; exec sleep 600' &); sleep 600`)))(r)
	r.await(output, "up")
	r.check(r.KillCommand(r.ctx, r.id, output.Command.ID))
	_, exit := r.drain(output, nil)
	equal(r, "signal", exit.Signal, "SIGKILL")
	r.eventually("the grandchild has gone", func() bool { return r.sh(`test -d /proc/$(cat /tmp/escaped) || echo gone`) == "gone" })
}

func zeros(size int) string {
	return fmt.Sprintf("dd if=/dev/zero bs=1M count=%d status=none", size>>20)
}

func testBackPressure(r *rig) {
	const flood = 20 << 20 // more than every buffer on the way holds
	output := must(r.Stream(r.ctx, r.id, posix(zeros(flood))))(r)
	defer output.Close()
	var command *v1.Command
	var end int64
	r.eventually("the command stands still", func() bool {
		time.Sleep(300 * time.Millisecond)
		before := end
		command = must(r.Command(r.ctx, r.id, output.Command.ID))(r)
		end = command.OutputEnd.Offset
		return end > 0 && end == before
	})
	if command.Exit != nil {
		r.Fatalf("the command wrote all %d bytes with nobody reading", end)
	}
	got := sha256.New()
	must(output.Copy(got, io.Discard))(r)
	equal(r, "digest", [32]byte(got.Sum(nil)), sha256.Sum256(make([]byte, flood)))
}

func testDropped(r *rig) {
	const flood = 9 << 20 // more than the log holds
	command := must(r.StartCommand(r.ctx, r.id, posix(zeros(flood)+"; printf end")))(r)
	r.eventually("it has ended", func() bool { return must(r.Command(r.ctx, r.id, command.ID))(r).Exit != nil })
	output := must(r.Attach(r.ctx, r.id, command.ID, v1.Cursor{}))(r)
	dropped, ok := errors.AsType[*client.DroppedError](second(output.Copy(io.Discard, io.Discard)))
	if !ok {
		r.Fatal("no output was reported as dropped")
	}
	rest, _ := r.drain(output, nil)
	equal(r, "dropped and kept", dropped.Bytes+int64(len(rest)), flood+3)
	equal(r, "the end is kept", strings.HasSuffix(rest, "\x00end"), true)
}

func testReattach(r *rig) {
	flaky, proxy := r.behindProxy(200_000)
	request := posix("cat")
	request.OpenStdin = true
	output := must(flaky.Stream(r.ctx, r.id, request))(r)
	data := noise(900_000)
	fed := make(chan error, 1)
	go func() {
		stdin := flaky.Stdin(r.ctx, r.id, &output.Command)
		_, err := io.CopyBuffer(stdin, struct{ io.Reader }{bytes.NewReader(data)}, make([]byte, 100_000))
		fed <- errors.Join(err, stdin.Close())
	}()
	proxy.loseNext.Store(true)
	all, _ := r.drain(output, nil)
	r.check(<-fed)
	equal(r, "the output is exact", all == string(data), true)
	equal(r, "connections broke", proxy.breaks.Load() >= 4, true)

	// With no retries, the same breaks are an error and never an exit.
	impatient := must(client.New(flaky.URL(), r.server.Key, client.WithRetryWindow(0)))(r)
	_, err := must(impatient.Attach(r.ctx, r.id, output.Command.ID, v1.Cursor{}))(r).Copy(io.Discard, io.Discard)
	if _, ok := errors.AsType[*client.ConnectionError](err); !ok {
		r.Errorf("a broken stream ended with %v", err)
	}
}

func testIdempotentExec(r *rig) {
	flaky, proxy := r.behindProxy(1 << 20)
	proxy.loseNext.Store(true)
	result := must(flaky.Exec(r.ctx, r.id, v1.ExecRequest{CommandRequest: posix("cat >>/tmp/once; cat /tmp/once"), Stdin: "ran\n"}))(r)
	equal(r, "breaks", proxy.breaks.Load(), 1)
	equal(r, "output", result.Stdout, "ran\n")

	keyed := client.WithIdempotencyKey(r.ctx, "one key")
	must(r.Exec(keyed, r.id, v1.ExecRequest{CommandRequest: posix("true")}))(r)
	r.failsWith(v1.CodeConflict, second(r.Exec(keyed, r.id, v1.ExecRequest{CommandRequest: posix("false")})))
}

func testTerminal(r *rig) {
	flaky, proxy := r.behindProxy(40_000)
	request := v1.CommandRequest{Args: []string{"/bin/sh"}, Terminal: &v1.TerminalSize{Cols: 100, Rows: 30}}
	command := must(r.StartCommand(r.ctx, r.id, request))(r)
	terminal := must(flaky.AttachTerminal(r.ctx, r.id, command.ID, v1.Cursor{}))(r)
	must(io.WriteString(terminal, "stty size\n"))(r)
	r.await(terminal.Output, "30 100")
	r.check(terminal.Resize(v1.TerminalSize{Cols: 132, Rows: 43}))
	must(io.WriteString(terminal, "stty size\n"))(r)
	r.await(terminal.Output, "43 132")
	must(io.WriteString(terminal, "seq 20000; exit 7\n"))(r)
	rest, exit := r.drain(terminal.Output, nil)
	equal(r, "exit code", exit.ExitCode, 7)
	equal(r, "connections broke", proxy.breaks.Load() >= 2, true)
	scrollback, _ := r.drain(r.Attach(r.ctx, r.id, command.ID, v1.Cursor{}))
	equal(r, "no gap and no repeat", strings.HasSuffix(scrollback, rest) && strings.Count(rest, "\n") > 20000, true)

	plain := must(r.StartCommand(r.ctx, r.id, posix("true")))(r)
	r.failsWith(v1.CodeConflict, second(r.AttachTerminal(r.ctx, r.id, plain.ID, v1.Cursor{})))
	resp, _ := r.raw("GET", "/sandboxes/"+r.id+"/commands/"+command.ID+"/terminal", "")
	equal(r, "status with no upgrade", resp.StatusCode, http.StatusBadRequest)
}

func testBrowserTerminal(r *rig) {
	command := must(r.StartCommand(r.ctx, r.id, v1.CommandRequest{Args: []string{"cat"}, Terminal: &v1.TerminalSize{}}))(r)
	r.check(r.ResizeCommand(r.ctx, r.id, command.ID, v1.TerminalSize{Cols: 90, Rows: 20}))
	dial := func(token string) (*websocket.Conn, *http.Response, error) {
		return websocket.Dial(r.ctx, r.server.URL+v1.Prefix+"/sandboxes/"+r.id+"/commands/"+command.ID+"/terminal",
			&websocket.DialOptions{HTTPClient: r.http, Subprotocols: []string{v1.ProtocolTerminal, v1.ProtocolBearerPrefix + token}})
	}
	if _, resp, _ := dial("wrong"); resp == nil || resp.StatusCode != http.StatusUnauthorized {
		r.Errorf("a wrong token got %v", resp)
	}
	socket, _, err := dial(must(r.Sandbox(r.ctx, r.id))(r).Token)
	r.check(err)
	defer func() { _ = socket.CloseNow() }()
	equal(r, "subprotocol", socket.Subprotocol(), v1.ProtocolTerminal)
	r.check(socket.Write(r.ctx, websocket.MessageText, []byte("typed as text")))
	for _, want := range []string{`"type":"attached"`, `"code":"invalid_argument"`} {
		_, message, err := socket.Read(r.ctx)
		r.check(err)
		r.contains("message", string(message), want)
	}
}

func TestOutOfMemoryAndSandboxGone(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, server *harness.Server) {
		r := newRig(t, server)
		r.create(v1.CreateSandboxRequest{})
		bystander := must(r.Stream(r.ctx, r.id, posix("sleep 600")))(r)
		defer bystander.Close()
		// tail holds all of a line that never ends.
		hog := r.exec(v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: []string{"tail", "/dev/zero"}}})
		equal(r, "cause", hog.Cause, v1.CauseOutOfMemory)
		equal(r, "the bystander lives", must(r.Command(r.ctx, r.id, bystander.Command.ID))(r).Exit, nil)

		r.check(r.DeleteSandbox(r.ctx, r.id))
		_, err := bystander.Copy(io.Discard, io.Discard)
		if gone, ok := errors.AsType[*v1.Error](err); !ok || gone.Code != v1.CodeSandboxGone || gone.Cause != "deleted" {
			t.Errorf("the command of a deleted sandbox ended with %#v", err)
		}
	})
}

func TestClientsOutliveTheServer(t *testing.T) {
	r := newRig(t, harness.Start(t))
	r.create(v1.CreateSandboxRequest{})
	request := posix("echo before; until test -e /tmp/go; do sleep 0.05; done; echo after; exit 4")
	output := must(r.Stream(r.ctx, r.id, request))(r)
	r.await(output, "before\n")
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	watcher := must(r.Files(r.id).Watch(ctx, "/home", false))(r)

	r.server.Kill()
	wrote := make(chan error, 1)
	go func() { wrote <- second(r.Files(r.id).Write(r.ctx, "/tmp/go", strings.NewReader("x"), 0)) }()
	r.server.Restart()
	r.check(<-wrote)
	rest, exit := r.drain(output, nil)
	equal(r, "the rest", rest, "after\n")
	equal(r, "exit code", exit.ExitCode, 4)
	equal(r, "a watcher tells of its gap", must(watcher.Next())(r).Type, v1.FileReady)
}
