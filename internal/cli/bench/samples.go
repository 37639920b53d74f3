package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// The series that a [Target] records.
const (
	CreateCall     = "the create call"
	FirstCommand   = "create to first command"
	AllAnswered    = "until all have answered"
	RoundTrip      = "a command's round trip"
	StartedInside  = "started inside"
	Wake           = "wake to result"
	Resume         = "resume to first command"
	Fork           = "fork to first command"
	FileIn         = "file in"
	FileOut        = "file out"
	Work           = "clone, install, build, test"
	JavaScriptWork = "npm install, build, test"
)

// Each method here takes one sample, so that a caller can take its baseline's in between.
// It returns an error only for a step that is not measured.

// SampleCreate times a create and its first command.
func (t *Target) SampleCreate(ctx context.Context, trial *Trial) error {
	t.Rest(ctx)
	began := time.Now()
	sandbox, err := t.Client.CreateSandbox(ctx, t.Request())
	created := time.Since(began)
	if err != nil {
		trial.Since(FirstCommand, began, err)
		trial.Since(CreateCall, began, err)
		return nil
	}
	trial.Since(FirstCommand, began, t.Probe(ctx, sandbox.ID))
	trial.Record(CreateCall, Milliseconds, created.Seconds()*1000, nil)
	return t.Client.DeleteSandbox(ctx, sandbox.ID)
}

// AtOnce calls f count times at once, and returns one of its errors.
func AtOnce(count int, f func(i int) error) error {
	errs := make([]error, count)
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() { errs[i] = f(i) })
	}
	all.Wait()
	return cmp.Or(errs...)
}

// SampleBurst times trial.Samples creates at once, each with its first command.
func (t *Target) SampleBurst(ctx context.Context, trial *Trial) error {
	began := time.Now()
	trial.Since(AllAnswered, began, AtOnce(trial.Samples, func(int) error {
		_, err := t.NewSandbox(ctx)
		trial.Since(FirstCommand, began, err)
		return err
	}))
	return t.Clean(ctx)
}

// SampleCommand times a command from outside, and the same command started by a shell inside.
func (t *Target) SampleCommand(ctx context.Context, trial *Trial, id string) error {
	trial.Time(RoundTrip, func() error { return t.Probe(ctx, id) })
	const timeInside = `began=${EPOCHREALTIME/[.,]}; "$@" || exit; echo $((${EPOCHREALTIME/[.,]} - began))`
	out, err := t.Exec(ctx, id, append([]string{"bash", "-c", timeInside, "bash"}, Probe...)...)
	var microseconds int64
	if err == nil {
		_, err = fmt.Sscan(out, &microseconds)
	}
	trial.Record(StartedInside, Milliseconds, float64(microseconds)/1000, err)
	return nil
}

// SampleWake times a command that finds its sandbox frozen, and one that finds it running after as long a rest.
func (t *Target) SampleWake(ctx context.Context, trial *Trial, id string) error {
	const rest = 20 * time.Millisecond
	if _, err := t.Client.PauseSandbox(ctx, id, v1.PauseRequest{Depth: v1.DepthFreeze}); err != nil {
		return err
	}
	for _, series := range []string{Wake, RoundTrip} {
		Sleep(ctx, rest)
		trial.Time(series, func() error { return t.Probe(ctx, id) })
	}
	return nil
}

// SampleResume times a command that finds its sandbox suspended.
func (t *Target) SampleResume(ctx context.Context, trial *Trial, id string) error {
	if _, err := t.Client.PauseSandbox(ctx, id, v1.PauseRequest{Depth: v1.DepthSuspend}); err != nil {
		return err
	}
	t.Rest(ctx)
	trial.Time(Resume, func() error { return t.Probe(ctx, id) })
	return nil
}

// SampleFork times a fork and the copy's first command.
func (t *Target) SampleFork(ctx context.Context, trial *Trial, id string) error {
	// A sandbox that has not changed might be forked without a new snapshot.
	if err := t.Probe(ctx, id); err != nil {
		return err
	}
	t.Rest(ctx)
	began := time.Now()
	copies, err := t.Client.Fork(ctx, id, v1.ForkRequest{Count: 1, Labels: t.labels, Timeout: lifetime})
	if err != nil || len(copies) != 1 {
		trial.Since(Fork, began, errors.Join(err, fmt.Errorf("%d copies were made", len(copies))))
		return nil
	}
	trial.Since(Fork, began, t.Probe(ctx, copies[0].ID))
	return t.Client.DeleteSandbox(ctx, copies[0].ID)
}

// TransferPath is the file that SampleFiles writes and removes.
const TransferPath = "/tmp/brig-bench"

// SampleFiles times a file of the given size into a sandbox, and out again.
func (t *Target) SampleFiles(ctx context.Context, trial *Trial, id string, size int64) error {
	files := t.Client.Files(id)
	var written error
	trial.Rate(FileIn, size, func() error {
		_, written = files.Write(ctx, TransferPath, Noise(size), 0o644)
		return written
	})
	if written != nil {
		return nil
	}
	trial.Rate(FileOut, size, func() error {
		file, err := files.Open(ctx, TransferPath)
		if err != nil {
			return err
		}
		defer file.Close()
		return Drain(file, size)
	})
	return files.Remove(ctx, TransferPath)
}

// Noise returns size bytes that neither cost much to make nor compress within a megabyte.
func Noise(size int64) io.Reader {
	block := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	return io.NewSectionReader(repeated(block), 0, size)
}

// repeated reads as its bytes over and over.
type repeated []byte

func (r repeated) ReadAt(p []byte, offset int64) (int, error) {
	for done := 0; done < len(p); {
		done += copy(p[done:], r[(offset+int64(done))%int64(len(r)):])
	}
	return len(p), nil
}

// Drain reads r to its end, which must come after size bytes.
func Drain(r io.Reader, size int64) error {
	// Hiding Discard's ReadFrom keeps the large buffer in use.
	got, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r, make([]byte, 1<<20))
	if err == nil && got != size {
		err = fmt.Errorf("%d bytes came of %d", got, size)
	}
	return err
}
