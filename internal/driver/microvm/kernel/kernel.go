// Package kernel prepares the guest kernel that both monitors boot: an
// uncompressed image, a drive of its modules, and an initramfs.
package kernel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/erofs/go-erofs"

	"github.com/brig-sandbox/brig/internal/driver/microvm/hostfile"
	"github.com/brig-sandbox/brig/internal/lib/debian"
	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
)

// The files of a prepared kernel.
const (
	imageFile   = "vmlinux"
	modulesFile = "modules.erofs"
	earlyFile   = "early.cpio"
	digestFile  = "digest"
)

// Source says where a kernel comes from. The zero value is Debian's cloud kernel.
type Source struct {
	// Image is a Debian package, a bzImage or an ELF vmlinux.
	Image string
	// Modules is the directory of a bzImage's or vmlinux's modules. It may be
	// empty if the kernel has all that it needs built in.
	Modules string
	// Debian is where to download from.
	Debian debian.Archive
}

// Kernel is a directory that [Prepare] has filled. Its files never change.
type Kernel struct {
	dir string
	// Digest identifies the image and its modules.
	Digest string
}

// Image returns the path of the ELF image.
func (k Kernel) Image() string { return filepath.Join(k.dir, imageFile) }

// Modules returns the path of the EROFS file system that holds the modules.
func (k Kernel) Modules() string { return filepath.Join(k.dir, modulesFile) }

// Find returns the kernel prepared from source, or fails with [fs.ErrNotExist].
func Find(assets string, source Source) (Kernel, error) {
	dir, err := source.dir(assets)
	if err != nil {
		return Kernel{}, err
	}
	return open(dir)
}

func open(dir string) (Kernel, error) {
	digest, err := os.ReadFile(filepath.Join(dir, digestFile))
	return Kernel{dir: dir, Digest: string(digest)}, err
}

// Prepare makes the kernel from source in the directory assets, unless it is
// there. Only the download of Debian's kernel needs the network.
func Prepare(ctx context.Context, assets string, source Source, progress io.Writer) error {
	dir, err := source.dir(assets)
	if err != nil {
		return err
	}
	if _, err := open(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return hostfile.PublishDir(dir, func(out string) error {
		work := filepath.Join(out, "work")
		if err := os.Mkdir(work, 0o700); err != nil {
			return err
		}
		defer hostfs.RemoveAll(work)
		image, modules, err := source.unpack(ctx, work, progress)
		if err != nil {
			return err
		}
		return assemble(ctx, out, image, modules)
	})
}

// dir names the prepared kernel after its inputs, so that a changed file is prepared anew.
func (s Source) dir(assets string) (string, error) {
	if s.Image == "" {
		if s.Modules != "" {
			return "", errors.New("--kernel-modules needs --kernel")
		}
		return filepath.Join(assets, "kernel-v1-debian"), nil
	}
	inputs := []string{s.Image}
	if s.Modules != "" {
		inputs = append(inputs, filepath.Join(s.Modules, "modules.dep"))
	}
	digest, err := hostfile.Digest(inputs...)
	if err != nil {
		return "", fmt.Errorf("read the guest kernel: %s", err.Error())
	}
	return filepath.Join(assets, "kernel-v1-"+digest[:16]), nil
}

// unpack returns the paths of the image and of the indexed modules, using work as it needs.
func (s Source) unpack(ctx context.Context, work string, progress io.Writer) (image, modules string, err error) {
	switch {
	case s.Image == "":
		fmt.Fprintln(progress, "Downloading Debian's cloud kernel for microVMs")
		deb, err := download(ctx, work, s.Debian, progress)
		if err != nil {
			return "", "", fmt.Errorf("download the guest kernel, or give one with --kernel: %w", err)
		}
		return unpackPackage(ctx, deb, work)
	case strings.EqualFold(filepath.Ext(s.Image), ".deb"):
		return unpackPackage(ctx, s.Image, work)
	default:
		return s.Image, s.Modules, nil
	}
}

func assemble(ctx context.Context, out, image, modulesDir string) error {
	k := Kernel{dir: out}
	err := durable.Write(k.Image(), 0o444, func(w io.Writer) error { return extractELF(ctx, image, w) })
	if err == nil {
		err = checkBootable(k.Image())
	}
	if err != nil {
		return fmt.Errorf("guest kernel %s: %w", filepath.Base(image), err)
	}
	var modules fs.FS
	if modulesDir != "" {
		modules = os.DirFS(modulesDir)
	}
	if err := durable.Write(filepath.Join(out, earlyFile), 0o444, func(w io.Writer) error { return writeEarlyModules(w, modules) }); err != nil {
		return err
	}
	if err := writeModulesDrive(k.Modules(), modules); err != nil {
		return fmt.Errorf("pack the kernel's modules: %w", err)
	}
	digest, err := hostfile.Digest(k.Image(), k.Modules())
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(out, digestFile), []byte(digest), 0o444)
}

// writeModulesDrive packs the regular files of modules, which may be nil.
func writeModulesDrive(path string, modules fs.FS) error {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	defer f.Close()
	drive := erofs.Create(f, erofs.WithBuildTime(0, 0), erofs.WithTempDir(filepath.Dir(path)))
	if modules != nil {
		err = fs.WalkDir(modules, ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			data, err := fs.ReadFile(modules, name)
			if err != nil {
				return err
			}
			file, err := drive.Create("/" + name)
			if err != nil {
				return err
			}
			_, err = file.Write(data)
			return errors.Join(err, file.Close())
		})
	}
	return errors.Join(err, drive.Close(), f.Chmod(0o444), f.Sync())
}
