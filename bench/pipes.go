package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/brig-sandbox/brig/internal/cli/bench"
)

var pipeRows = []row{{name: "pipes", samples: 15, repeated: true, run: pipes}}

// pipes times the command line, moving one file through a command's streams and with `brig cp`.
func pipes(ctx context.Context, h *host, trial *bench.Trial) error {
	const size = 30 << 20
	const pipedIn, copiedIn, pipedOut, copiedOut = "piped in", "copied in", "piped out", "copied out"
	defer trial.Judge(
		bench.Goal{Series: pipedIn, Baseline: copiedIn, AtMost: 1.5},
		bench.Goal{Series: pipedOut, Baseline: copiedOut, AtMost: 1.5},
	)
	data, err := io.ReadAll(bench.Noise(size))
	if err != nil {
		return err
	}
	sent, received := filepath.Join(h.dir, "sent"), filepath.Join(h.dir, "received")
	if err := os.WriteFile(sent, data, 0o600); err != nil {
		return err
	}
	return h.InSandbox(ctx, trial, nil, func(ctx context.Context, trial *bench.Trial, id string) error {
		for _, step := range [][2]string{
			{pipedIn, `exec "$0" exec $1 -c 'cat >/tmp/piped' <"$2"`},
			{copiedIn, `exec "$0" cp "$2" $1:/tmp/copied`},
			{pipedOut, `exec "$0" exec $1 --no-stdin -c 'cat /tmp/piped' >"$3"`},
			{copiedOut, `exec "$0" cp $1:/tmp/copied "$3"`},
		} {
			shell := exec.CommandContext(ctx, "sh", "-c", step[1], h.brig, id, sent, received)
			shell.Env, shell.Stderr = h.environment(), os.Stderr
			h.Rest(ctx)
			trial.Time(step[0], shell.Run)
			if info, err := os.Stat(received); err == nil && info.Size() != size {
				return fmt.Errorf("%s: %d bytes came of %d", step[0], info.Size(), size)
			}
			_ = os.Remove(received)
		}
		return nil
	})
}
