package microvm

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/brig-sandbox/brig/internal/driver/microvm/hostfile"
	"github.com/brig-sandbox/brig/internal/driver/microvm/kernel"
	"github.com/brig-sandbox/brig/internal/lib/durable"
)

// installBuild stores all that a machine needs apart from its root and disk in a
// directory under builds, and returns the hash that names it. A snapshot
// restores with its own build, whatever has been upgraded since.
func installBuild(builds string, k kernel.Kernel, agent string, traits Traits) (string, error) {
	initramfs, err := k.Initramfs(agent)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	fmt.Fprintln(hash, snapshotFormat, traits.Name, traits.Version, k.Digest, kernelArgs, sha256.Sum256(initramfs))
	for _, name := range slices.Sorted(maps.Keys(traits.Programs)) {
		digest, err := hostfile.Digest(traits.Programs[name])
		if err != nil {
			return "", err
		}
		fmt.Fprintln(hash, name, digest)
	}
	build := fmt.Sprintf("%x", hash.Sum(nil)[:16])
	if exists(filepath.Join(builds, build)) {
		return build, nil
	}
	return build, hostfile.PublishDir(filepath.Join(builds, build), func(dir string) error {
		for name, path := range map[string]string{JailKernel: k.Image(), JailModules: k.Modules()} {
			if err := hostfile.Share(path, filepath.Join(dir, name)); err != nil {
				return err
			}
			if err := durable.Sync(filepath.Join(dir, name)); err != nil {
				return err
			}
		}
		// Programs are copied, because their owner may overwrite them in place.
		for name, path := range traits.Programs {
			if err := copyProgram(path, filepath.Join(dir, name)); err != nil {
				return err
			}
		}
		return durable.WriteFile(filepath.Join(dir, JailInitramfs), initramfs, 0o444)
	})
}

func copyProgram(from, to string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	return durable.Write(to, 0o755, func(w io.Writer) error {
		_, err := io.Copy(w, src)
		return err
	})
}
