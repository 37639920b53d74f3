package kernel

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/brig-sandbox/brig/internal/lib/debian"
	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
)

// downloadHook runs with the private apt configuration that mmdebstrap has
// made and verified, and fetches the image that the metapackage names.
const downloadHook = `export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
cd "$KERNEL_DIR" &&
apt-get download $(LC_ALL=C apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')`

// download fetches Debian's cloud kernel into work. It installs nothing, and
// neither reads nor changes the host's package sources.
func download(ctx context.Context, work string, archive debian.Archive, progress io.Writer) (deb string, err error) {
	err = archive.Bootstrap(ctx, debian.Job{
		Options: []string{"--variant=extract", "--format=null", "--architectures=amd64", "--extract-hook=" + downloadHook},
		Env:     []string{"KERNEL_DIR=" + work},
		Target:  os.DevNull, TempDir: work, Log: progress,
	})
	if err != nil {
		return "", err
	}
	return only(work, "linux-image-*.deb")
}

func unpackPackage(ctx context.Context, deb, work string) (image, modules string, err error) {
	tree := filepath.Join(work, "tree")
	if err := hostcmd.Run(ctx, "dpkg-deb", "--extract", deb, tree); err != nil {
		return "", "", err
	}
	if image, err = only(tree, "boot/vmlinu[xz]-*"); err != nil {
		return "", "", fmt.Errorf("%s is not a kernel package: %w", filepath.Base(deb), err)
	}
	// Newer packages keep their modules under /usr.
	base := tree
	if _, err := os.Stat(filepath.Join(tree, "usr/lib/modules")); err == nil {
		base = filepath.Join(tree, "usr")
	}
	if modules, err = only(base, "lib/modules/*"); err != nil {
		return "", "", fmt.Errorf("%s holds no modules: %w", filepath.Base(deb), err)
	}
	return image, modules, hostcmd.Run(ctx, "depmod", "--basedir", base, filepath.Base(modules))
}

// only returns the one file in dir that matches pattern.
func only(dir, pattern string) (string, error) {
	matches, err := fs.Glob(os.DirFS(dir), pattern)
	if err != nil {
		return "", err
	}
	if len(matches) != 1 {
		return "", fmt.Errorf("found %d of %s, and expected one", len(matches), pattern)
	}
	return filepath.Join(dir, matches[0]), nil
}
