package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/cli/bench"
	"github.com/brig-sandbox/brig/internal/template/builtin"
)

const (
	firstResult = "create to first pandas result"
	coldPandas  = "runc run of Python with pandas"
	pandasProbe = "import pandas; assert pandas.DataFrame({'a': [1, 2, 3]}).a.sum() == 6"
)

var interpreterRows = []row{{name: "pandas", samples: 20, pool: warmPool, run: pandasResult}}

func pandasResult(ctx context.Context, h *host, trial *bench.Trial) error {
	defer trial.Judge(bench.Goal{Series: firstResult, Baseline: coldPandas, AtMost: 0.25})
	h.Template = builtin.Interpreter.Name
	create := func() (id string, err error) {
		sandbox, err := h.Client.CreateSandbox(ctx, h.Request())
		if err != nil {
			return "", err
		}
		out, err := h.Client.RunCode(ctx, sandbox.ID, v1.CodeRequest{Code: pandasProbe})
		if err == nil && out.Status != v1.CellOK {
			err = fmt.Errorf("the cell ended with %s: %+v", out.Status, out.Exception)
		}
		return sandbox.ID, err
	}
	if _, err := create(); err != nil { // Makes the template's root and snapshot.
		return err
	}
	roots := h.roots()
	h.root = roots[slices.IndexFunc(roots, func(root string) bool { return root != h.root })]
	// Other rows expect the data directory to hold base's root alone.
	root := h.root
	h.atEnd(func() error { return os.Remove(root) })
	container, err := h.runc(ctx, "python3", "-c", pandasProbe)
	if err != nil {
		return err
	}
	if err := container(); err != nil { // Fills the caches.
		return err
	}
	return trial.Repeat(ctx, func() error {
		if err := h.awaitRefills(ctx); err != nil {
			return err
		}
		h.Rest(ctx)
		trial.Time(coldPandas, container)
		h.Rest(ctx)
		began := time.Now()
		id, err := create()
		trial.Since(firstResult, began, err)
		if id == "" {
			return nil
		}
		return h.Client.DeleteSandbox(ctx, id)
	})
}
