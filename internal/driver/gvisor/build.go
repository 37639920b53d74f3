package gvisor

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/erofs/go-erofs"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// A build is a directory of all the programs that a machine runs on, named by their hash.
const (
	sentryProgram    = "gvisor_sentry"
	prewarmerProgram = "gvisor-sentry-prewarmer"
	umounterProgram  = "gvisor-proc-umounter"
	// agentImage is an EROFS file system that holds only agentProgram.
	agentImage   = "agent.erofs"
	agentProgram = "brig-guest"
)

// helperFiles are the paths in [driver.Config.Helpers] that a build is made from.
var helperFiles = []string{
	agentProgram,
	filepath.Join("gvisor-bin", sentryProgram),
	filepath.Join("gvisor-bin", prewarmerProgram),
	filepath.Join("gvisor-bin", umounterProgram),
}

// installBuild copies the programs in helpers to a build in dir, unless it is there, and returns its name.
func installBuild(helpers, dir string) (string, error) {
	hash := sha256.New()
	// The hash also covers how a guest is set up, since that changes what a boot gives.
	if err := json.NewEncoder(hash).Encode(guestSpec(sandbox.Resources{MemoryMiB: 1024})); err != nil {
		return "", err
	}
	// Each file is opened once, so that an upgrade can't come between hash and copy.
	sources := map[string]*os.File{}
	for _, path := range helperFiles {
		f, err := os.Open(filepath.Join(helpers, path))
		if err != nil {
			return "", err
		}
		defer f.Close()
		if _, err := io.Copy(hash, io.NewSectionReader(f, 0, 1<<62)); err != nil {
			return "", err
		}
		sources[filepath.Base(path)] = f
	}
	name := hex.EncodeToString(hash.Sum(nil)[:16])
	if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
		return name, nil
	}

	work, err := os.MkdirTemp(dir, durable.TempPrefix)
	if err != nil {
		return "", err
	}
	defer hostfs.RemoveAll(work)
	for program, source := range sources {
		if program == agentProgram {
			err = writeAgentImage(filepath.Join(work, agentImage), source)
		} else {
			err = durable.Write(filepath.Join(work, program), 0o755, func(w io.Writer) error {
				_, err := io.Copy(w, source)
				return err
			})
		}
		if err != nil {
			return "", err
		}
	}
	if err := durable.Sync(work); err != nil {
		return "", err
	}
	return name, durable.Rename(work, filepath.Join(dir, name))
}

func writeAgentImage(path string, agent io.Reader) error {
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	defer out.Close()
	image := erofs.Create(out, erofs.WithBlockSize(os.Getpagesize()), erofs.WithBuildTime(0, 0), erofs.WithTempDir(filepath.Dir(path)))
	file, err := image.Create("/" + agentProgram)
	if err == nil {
		_, err = io.Copy(file, agent)
		err = errors.Join(err, file.Chmod(0o755), file.Close())
	}
	return errors.Join(err, image.Close(), out.Sync())
}

// removeBuild renames the build first, so that a crash can't leave part of one under its name.
func removeBuild(dir string) error {
	doomed := filepath.Join(filepath.Dir(dir), durable.TempPrefix+filepath.Base(dir))
	if err := os.Rename(dir, doomed); err != nil {
		doomed = dir
	}
	return hostfs.RemoveAll(doomed)
}
