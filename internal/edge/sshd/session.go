package sshd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/lib/gather"
)

const (
	// exitFailed is what ssh itself exits with when it fails.
	exitFailed    = 255
	hangUpTimeout = 10 * time.Second
)

// session is one channel, which runs one command or the file server.
type session struct {
	target
	channel ssh.Channel
	request v1.CommandRequest
	// commandID is set once a command has started, and done once anything has. done is closed when that has ended.
	commandID string
	done      chan struct{}
}

func (t target) serveSession(ctx context.Context, opened ssh.NewChannel) {
	channel, requests, err := opened.Accept()
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &session{target: t, channel: channel, request: v1.CommandRequest{User: t.user, Cwd: "~", Env: map[string]string{}}}
	for request := range requests {
		work, ok := s.handle(ctx, request)
		_ = request.Reply(ok, nil) // The loop ends with the connection.
		if work != nil {
			s.done = make(chan struct{})
			go s.finish(work)
		}
	}
	if s.done == nil {
		return
	}
	select {
	case <-s.done:
	default:
		s.hangUp(ctx)
		cancel()
		<-s.done
	}
}

// handle reports whether it took a request, and returns the work that is to follow its answer.
func (s *session) handle(ctx context.Context, request *ssh.Request) (work func() (int, error), ok bool) {
	// Each payload begins with the fields that matter here.
	var text struct {
		Value string
		Rest  []byte `ssh:"rest"`
	}
	_ = ssh.Unmarshal(request.Payload, &text) // A request that has none leaves it empty.
	switch started := s.done != nil; {
	case request.Type == "window-change" && s.commandID != "":
		return nil, s.client.ResizeCommand(ctx, s.sandbox, s.commandID, sizeOf(request.Payload)) == nil
	case request.Type == "signal" && s.commandID != "":
		return nil, s.client.SignalCommand(ctx, s.sandbox, s.commandID, "SIG"+text.Value) == nil
	case started:
		return nil, false
	case request.Type == "pty-req":
		s.request.Terminal, s.request.Env["TERM"] = new(sizeOf(text.Rest)), cmp.Or(text.Value, "dumb")
		return nil, true
	case request.Type == "env":
		var value struct{ Text string }
		// The sandbox may lack this machine's locale, and every program would say so.
		if ssh.Unmarshal(text.Rest, &value) != nil || isLocale(text.Value) {
			return nil, false
		}
		s.request.Env[text.Value] = value.Text
		return nil, true
	case request.Type == "subsystem" && text.Value == "sftp":
		return func() (int, error) { return 0, s.serveFiles(ctx, s.channel) }, true
	case request.Type == "shell" || request.Type == "exec":
		return s.start(ctx, text.Value), true
	default:
		return nil, false
	}
}

func isLocale(name string) bool { return name == "LANG" || strings.HasPrefix(name, "LC_") }

func sizeOf(payload []byte) v1.TerminalSize {
	var size struct {
		Cols, Rows uint32
		Rest       []byte `ssh:"rest"`
	}
	_ = ssh.Unmarshal(payload, &size) // The defaults serve.
	return v1.TerminalSize{Cols: cmp.Or(int(size.Cols), 80), Rows: cmp.Or(int(size.Rows), 24)}
}

// start starts a command line, or a shell if that is empty, and returns the work of relaying its streams.
func (s *session) start(ctx context.Context, line string) func() (int, error) {
	inTerminal := s.request.Terminal != nil
	s.request.Command, s.request.OpenStdin = line, !inTerminal
	if line == "" && !inTerminal {
		s.request.Command = `exec "${SHELL:-sh}"`
	}
	output, err := s.client.Stream(ctx, s.sandbox, s.request)
	if err != nil {
		return func() (int, error) { return 0, err }
	}
	s.commandID = output.Command.ID
	return func() (int, error) {
		defer output.Close()
		stdin := s.client.Stdin(ctx, s.sandbox, &output.Command)
		go func() {
			// The command may want less, and any other failure shows in its output too.
			if gather.Copy(stdin, s.channel) == nil && !inTerminal {
				_ = stdin.Close()
			}
			_, _ = io.Copy(io.Discard, s.channel)
		}()
		exit, err := output.Copy(s.channel, s.channel.Stderr())
		if err != nil {
			s.hangUp(ctx)
			return 0, err
		}
		return exit.ExitCode, nil
	}
}

// finish does the session's work, and tells the client how that ended.
func (s *session) finish(work func() (int, error)) {
	code, err := work()
	close(s.done)
	// Nothing can be done for a client that has left.
	if err != nil {
		fmt.Fprintf(s.channel.Stderr(), "brig: %v\r\n", err)
		code = exitFailed
	}
	_ = s.channel.CloseWrite()
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(code)}))
	s.channel.Close()
}

// hangUp tells a command that its client has gone. What was started with nohup or setsid runs on.
func (s *session) hangUp(ctx context.Context) {
	if s.commandID == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hangUpTimeout)
	defer cancel()
	_ = s.client.SignalCommand(ctx, s.sandbox, s.commandID, "SIGHUP") // It may have ended.
}
