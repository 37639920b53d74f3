package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/cli/bench"
)

var imageRows = []row{
	{name: "images", samples: 500, ownData: true, run: manyImages},
	{name: "images-qemu", samples: 20, flags: []string{"--runtime", "qemu"}, ownData: true, run: manyImages},
}

// manyImages builds images on base, each with one small file of its own, and runs a command in each.
func manyImages(ctx context.Context, h *host, trial *bench.Trial) error {
	const (
		each     = "build and run, each image"
		disk     = "disk for each image"
		pruned   = "disk left after a prune, in all"
		early    = "build and run, images 6 to 10"
		late     = "build and run, the last five"
		firstRun = "of that, create to first command"
	)
	defer trial.Judge(bench.Goal{Series: disk, AtMost: 20}, bench.Goal{Series: late, Baseline: early, AtMost: 2})
	before, err := h.usedMiB(ctx)
	if err != nil {
		return err
	}
	var names []string
	err = trial.Repeat(ctx, func() error {
		name, began := fmt.Sprint("image-", len(names)+1), time.Now()
		names = append(names, name)
		err := h.buildImage(ctx, name)
		var id string
		trial.Time(firstRun, func() error {
			var runErr error
			id, runErr = h.runImage(ctx, name)
			err = errors.Join(err, runErr)
			return runErr
		})
		trial.Since(each, began, err)
		if n := len(names); n > 5 && n <= 10 {
			trial.Since(early, began, err)
		} else if n > trial.Samples-5 {
			trial.Since(late, began, err)
		}
		return errors.Join(err, h.Client.DeleteSandbox(ctx, id))
	})
	after, measureErr := h.usedMiB(ctx)
	trial.Record(disk, bench.MiB, (after-before)/float64(len(names)), errors.Join(err, measureErr))

	for _, name := range names {
		err = errors.Join(err, h.Client.DeleteTemplate(ctx, name))
	}
	_, pruneErr := h.Client.PruneTemplates(ctx)
	after, measureErr = h.usedMiB(ctx)
	trial.Record(pruned, bench.MiB, after-before, errors.Join(pruneErr, measureErr))
	return err
}

func (h *host) buildImage(ctx context.Context, name string) error {
	build, err := h.Client.StartBuild(ctx, name, v1.BuildRequest{Dockerfile: "FROM base\nCOPY <<END /opt/name\n" + name + "\nEND\n"})
	if err == nil {
		_, err = h.Client.WaitBuild(ctx, build.ID, func(v1.BuildLogLine) {})
	}
	return err
}

// runImage returns the id of a sandbox that has read its image's own file.
func (h *host) runImage(ctx context.Context, name string) (string, error) {
	req := h.Request()
	req.Template = name
	sb, err := h.Client.CreateSandbox(ctx, req)
	if err != nil {
		return "", err
	}
	text, err := h.Exec(ctx, sb.ID, "cat", "/opt/name")
	if err == nil && text != name+"\n" {
		err = fmt.Errorf("%s has the file of %q", name, text)
	}
	return sb.ID, err
}
