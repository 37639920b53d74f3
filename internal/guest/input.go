package guest

import (
	"context"
	"os"
	"slices"
	"sync"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

const (
	// maxTokens is how many appends are remembered, so that a repeat is recognized.
	maxTokens = 64
	endOfFile = 0x04
)

// input queues what a command is given. A write is taken whole or not at all,
// so the host can repeat it after a broken connection.
type input struct {
	// file is nil if the command has no input. A terminal's is closed by its output.
	file     *os.File
	terminal bool

	mu      sync.Mutex
	changed changed
	queue   []byte
	// release gives back the queue's memory.
	release func()
	offset  int64
	tokens  []string
	// feeding is set while a goroutine moves the queue to file.
	feeding bool
	// refusal is why no more is taken.
	refusal string
}

// write may keep data, and then calls release when it has finished with it.
func (in *input) write(ctx context.Context, args wire.Stdin, data []byte, release func()) (int64, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.file == nil && len(data) > 0 {
		return 0, wire.Errorf(wire.CodeInvalid, "the command was started without stdin")
	}
	for {
		fresh := data
		switch {
		case args.Offset > in.offset:
			return 0, wire.Errorf(wire.CodeConflict, "offset %d would leave a gap: the command has been given %d bytes", args.Offset, in.offset)
		case args.Offset != wire.Now:
			fresh = data[min(in.offset-args.Offset, int64(len(data))):]
		case args.Token != "" && slices.Contains(in.tokens, args.Token):
			return in.offset, nil
		}
		if len(fresh) > 0 && in.refusal != "" {
			return 0, wire.Errorf(wire.CodeConflict, "%s", in.refusal)
		}
		if len(fresh) == 0 || len(in.queue) < wire.ChunkSize {
			in.take(args, fresh, release)
			return in.offset, nil
		}
		if err := in.changed.wait(ctx, &in.mu); err != nil {
			return 0, err
		}
	}
}

func (in *input) take(args wire.Stdin, data []byte, release func()) {
	if in.file == nil || in.refusal != "" {
		return
	}
	in.tokens = append(in.tokens[max(len(in.tokens)-maxTokens+1, 0):], args.Token)
	if len(in.queue) == 0 {
		in.queue, in.release = data, release
	} else {
		in.queue = append(in.queue, data...)
	}
	in.offset += int64(len(data))
	if args.Close && in.terminal {
		in.queue = append(in.queue, endOfFile)
	} else if args.Close {
		in.refusal = "the command's stdin has been closed"
	}
	if !in.feeding {
		in.feeding = true
		go in.feed()
	}
}

func (in *input) feed() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.queue) > 0 {
		data, release := in.queue, in.release
		in.queue = nil
		in.changed.notify()
		in.mu.Unlock()
		if len(data) >= wire.ChunkSize {
			widenPipe(in.file)
		}
		_, err := in.file.Write(data)
		release()
		in.mu.Lock()
		if err != nil && in.refusal == "" {
			in.queue, in.refusal = nil, "the command no longer reads its stdin"
			in.changed.notify()
		}
	}
	in.feeding = false
	if in.refusal != "" && !in.terminal {
		in.file.Close()
	}
}

// end refuses further input, because the command has ended.
func (in *input) end() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.queue, in.refusal = nil, "the command has ended"
	in.changed.notify()
	if in.file != nil && !in.terminal {
		in.file.Close()
	}
}

func (in *input) bytesAccepted() int64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.offset
}
