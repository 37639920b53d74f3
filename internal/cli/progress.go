package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

const (
	// progressAfter is how long a command is silent before it shows that it is at work.
	progressAfter    = time.Second
	progressInterval = 100 * time.Millisecond
	// fewBytes are those of requests and answers alone, which are not worth showing.
	fewBytes = 256 << 10

	// noProgress annotates a command that is meant to last.
	noProgress = "no-progress"
)

// progress is a line on the terminal that tells how long a command has run. Any output erases it.
type progress struct {
	terminal io.Writer
	label    string
	began    time.Time
	bytes    atomic.Int64

	mu sync.Mutex
	// The fields below are guarded by mu. width is that of the line, or zero if none is shown.
	width            int
	lastOutput       time.Time
	midLine, stopped bool
}

type progressKey struct{}

// progressOf returns nil if cmd shows none.
func progressOf(cmd *cobra.Command) *progress {
	if cmd.Context() == nil {
		return nil
	}
	p, _ := cmd.Context().Value(progressKey{}).(*progress)
	return p
}

// startProgress has cmd show progress, if its errors go to a terminal.
func startProgress(cmd *cobra.Command, _ []string) {
	_, never := cmd.Annotations[noProgress]
	follows, _ := cmd.Flags().GetBool("follow")
	if never || follows || cmd.Hidden || !term.IsTerminal(int(os.Stderr.Fd())) || os.Getenv("TERM") == "dumb" {
		return
	}
	p := &progress{terminal: os.Stderr, label: cmd.CommandPath(), began: time.Now(), lastOutput: time.Now()}
	cmd.SetContext(context.WithValue(cmd.Context(), progressKey{}, p))
	cmd.SetErr(sharedOutput{p, os.Stderr, false})
	if output, err := os.Stdout.Stat(); err != nil || !output.Mode().IsRegular() {
		// What reads a pipe may take over the terminal, as a pager does.
		cmd.SetOut(sharedOutput{p, os.Stdout, err != nil || output.Mode()&os.ModeCharDevice == 0})
	}
	if term.IsTerminal(int(os.Stdin.Fd())) {
		cmd.SetIn(typedInput{p})
	}
	go func() {
		for frame := 0; p.draw(frame); frame++ {
			time.Sleep(progressInterval)
		}
	}()
}

// stopProgress erases cmd's progress for good.
func stopProgress(cmd *cobra.Command) {
	if p := progressOf(cmd); p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.stopped = true
		p.erase()
	}
}

func (p *progress) count(bytes int) { p.bytes.Add(int64(bytes)) }

// draw reports whether there may be more to show.
func (p *progress) draw(frame int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped || p.midLine || time.Since(p.lastOutput) < progressAfter {
		return !p.stopped
	}
	line := fmt.Sprintf("%c %s: %s", `|/-\`[frame%4], p.label, time.Since(p.began).Truncate(time.Second))
	if bytes := p.bytes.Load(); bytes > fewBytes {
		line += ", " + humanize.IBytes(uint64(bytes))
	}
	p.width = max(p.width, len(line))
	fmt.Fprintf(p.terminal, "\r%-*s", p.width, line)
	return true
}

// erase uses no escape codes, which not every Windows console reads. p.mu is held.
func (p *progress) erase() {
	if p.width > 0 {
		fmt.Fprintf(p.terminal, "\r%s\r", strings.Repeat(" ", p.width))
		p.width = 0
	}
}

// sharedOutput is a stream that may show on the terminal too.
type sharedOutput struct {
	progress *progress
	file     io.Writer
	// final makes the first write stop the progress.
	final bool
}

func (o sharedOutput) Write(data []byte) (int, error) {
	if len(data) > 0 {
		o.progress.makeRoom(data[len(data)-1] != '\n', o.final)
	}
	return o.file.Write(data)
}

func (p *progress) makeRoom(midLine, final bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	p.lastOutput, p.midLine, p.stopped = time.Now(), midLine, p.stopped || final
}

// typedInput is the terminal's, which has no progress while it waits for the user.
type typedInput struct{ progress *progress }

func (in typedInput) Read(data []byte) (int, error) {
	in.progress.makeRoom(true, false)
	defer in.progress.makeRoom(false, false)
	return os.Stdin.Read(data)
}
