package builtin

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/brig-sandbox/brig/internal/lib/debian"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// systemRecord is the stored result of installing a recipe's packages.
type systemRecord struct {
	Version int             `json:"version"`
	Layers  []sandbox.Layer `json:"layers"`
}

// bootstrapOptions returns mmdebstrap's options. hook is the one that runs afterInstall.
func (r Recipe) bootstrapOptions(hook string) []string {
	options := []string{
		"--mode=unshare", "--variant=minbase", "--format=tar", "--include=" + strings.Join(r.AllPackages(), ","),
		`--aptopt=Acquire::Languages "none"`, `--aptopt=Acquire::Retries "3"`, hook,
	}
	for _, option := range dpkgOptions {
		options = append(options, "--dpkgopt="+option)
	}
	return options
}

// PackagesKey identifies all that decides the packages. It is stored: when it changes, the old one goes into EarlierKeys.
func (r Recipe) PackagesKey() string {
	inputs := append(r.bootstrapOptions("--chrooted-customize-hook="+afterInstall), debian.Suite)
	return layerstore.Hex(layerstore.Digest([]byte(strings.Join(inputs, "\n"))))[:16]
}

// Keys returns every key that the recipe's packages may be stored under, newest first.
func (r Recipe) Keys() []string { return append([]string{r.PackagesKey()}, r.EarlierKeys...) }

func recordPath(store *layerstore.Store, key string) string {
	return filepath.Join(store.Path(), "system-"+key+".json")
}

// System returns the newest layers with the recipe's packages that the store has, and their key. That is empty if it has none.
func (r Recipe) System(store *layerstore.Store) (layers []sandbox.Layer, key string) {
	for _, key := range r.Keys() {
		var record systemRecord
		data, err := os.ReadFile(recordPath(store, key))
		if err == nil && json.Unmarshal(data, &record) == nil && record.Version == 1 && store.Has(record.Layers...) {
			return record.Layers, key
		}
	}
	return nil, ""
}

// SetSystem records the layers that hold the recipe's packages, in place of any earlier ones.
func (r Recipe) SetSystem(store *layerstore.Store, layers []sandbox.Layer) error {
	data, err := json.Marshal(systemRecord{Version: 1, Layers: layers})
	if err != nil {
		return err
	}
	if err := durable.WriteFile(recordPath(store, r.PackagesKey()), data, 0o400); err != nil {
		return err
	}
	for _, key := range r.EarlierKeys {
		_ = os.Remove(recordPath(store, key)) // One that stays is never read.
	}
	return nil
}

// Bootstrap installs the recipe's packages from archive. It takes minutes, and tells progress of each stage.
func (r Recipe) Bootstrap(ctx context.Context, store *layerstore.Store, archive debian.Archive, progress io.Writer) (sandbox.Layer, error) {
	work, err := os.MkdirTemp(store.Path(), durable.TempPrefix)
	if err != nil {
		return sandbox.Layer{}, err
	}
	defer hostfs.RemoveAll(work)
	return store.Write(ctx, func(w io.Writer) error {
		return archive.Bootstrap(ctx, debian.Job{
			// Ubuntu 22.04's mmdebstrap has no hooks that enter the new root by themselves.
			Options: r.bootstrapOptions(`--customize-hook=chroot "$1" sh -c "$AFTER_INSTALL"`),
			Env:     []string{"AFTER_INSTALL=" + afterInstall},
			Target:  "-", TempDir: work, Output: w, Log: progress,
		})
	})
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
