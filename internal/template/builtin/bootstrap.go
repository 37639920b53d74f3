package builtin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// Suite is the Debian release of the built-in templates.
const Suite = "trixie"

// systemRecord is the stored result of installing a recipe's packages.
type systemRecord struct {
	Version int             `json:"version"`
	Layers  []sandbox.Layer `json:"layers"`
}

func (r Recipe) bootstrapArgs() []string {
	args := []string{
		"--mode=unshare", "--variant=minbase", "--format=tar", "--include=" + strings.Join(r.AllPackages(), ","),
		`--aptopt=Acquire::Languages "none"`, `--aptopt=Acquire::Retries "3"`, "--chrooted-customize-hook=" + afterInstall,
	}
	for _, option := range dpkgOptions {
		args = append(args, "--dpkgopt="+option)
	}
	return append(args, Suite)
}

// PackagesKey identifies all that decides the packages, so a changed recipe has no record.
func (r Recipe) PackagesKey() string {
	return layerstore.Hex(layerstore.Digest([]byte(strings.Join(r.bootstrapArgs(), "\n"))))[:16]
}

func (r Recipe) recordPath(store *layerstore.Store) string {
	return filepath.Join(store.Path(), "system-"+r.PackagesKey()+".json")
}

// System returns the layers that hold the recipe's packages, if the store has them.
func (r Recipe) System(store *layerstore.Store) ([]sandbox.Layer, bool) {
	var record systemRecord
	data, err := os.ReadFile(r.recordPath(store))
	if err != nil || json.Unmarshal(data, &record) != nil {
		return nil, false
	}
	return record.Layers, record.Version == 1 && store.Has(record.Layers...)
}

// SetSystem records the layers that hold the recipe's packages.
func (r Recipe) SetSystem(store *layerstore.Store, layers []sandbox.Layer) error {
	data, err := json.Marshal(systemRecord{Version: 1, Layers: layers})
	if err != nil {
		return err
	}
	return durable.WriteFile(r.recordPath(store), data, 0o400)
}

// Bootstrap installs the recipe's packages with mmdebstrap, from its default
// mirror unless one is given. It takes minutes, and tells progress of each stage.
func (r Recipe) Bootstrap(ctx context.Context, store *layerstore.Store, mirror string, progress io.Writer) (sandbox.Layer, error) {
	// The system's temporary directory may be small, or mounted noexec.
	work, err := os.MkdirTemp(store.Path(), durable.TempPrefix)
	if err != nil {
		return sandbox.Layer{}, err
	}
	// Not RemoveAll: mmdebstrap cleans up after itself, and knows what it mounted.
	defer os.Remove(work)
	args := append(r.bootstrapArgs(), "-")
	if mirror != "" {
		args = append(args, mirror)
	}
	return store.Write(func(w io.Writer) error {
		cmd := exec.CommandContext(ctx, "mmdebstrap", args...)
		cmd.Env = append(os.Environ(), "TMPDIR="+work)
		cmd.Stdout, cmd.Stderr = w, progress
		interruptOnCancel(cmd)
		cmd.WaitDelay = time.Minute
		if err := cmd.Run(); err != nil {
			return errors.Join(fmt.Errorf("mmdebstrap: %w", err), context.Cause(ctx))
		}
		return nil
	})
}

// interruptOnCancel stops all of mmdebstrap's processes as Ctrl-C would, which lets it clean up.
func interruptOnCancel(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }
}

// InstallScript returns the shell script that does Bootstrap's work as root inside a minimal Debian.
func (r Recipe) InstallScript() string {
	return fmt.Sprintf(`set -e
export DEBIAN_FRONTEND=noninteractive
printf '%%s\n' '%s' > /etc/dpkg/dpkg.cfg.d/brig
apt-get update
apt-get install --yes --no-install-recommends %s
apt-get clean
rm -rf /var/lib/apt/lists/*
%s`, strings.Join(dpkgOptions, "' '"), strings.Join(r.AllPackages(), " "), afterInstall)
}
