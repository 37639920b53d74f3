package client

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/brig-sandbox/brig/internal/lib/exclude"
)

// CopyTo is [Files.Upload] from a sandbox. The files pass through this process, and touch no local disk.
func (f Files) CopyTo(ctx context.Context, path string, to Files, remote string) error {
	source, err := f.Stat(ctx, path)
	if err != nil {
		return err
	}
	if remote, err = to.Excluding(f.patterns()...).destination(ctx, path, remote); err != nil {
		return err
	}
	if !source.IsDir() {
		content, err := f.Open(ctx, path)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = to.Write(ctx, remote, content, permOf(source))
		return err
	}
	if inside, err := f.holds(ctx, source.Path, to, remote); err != nil || inside {
		return cmp.Or(err, fmt.Errorf("%s can't be copied into itself", path))
	}
	whole, err := f.OpenArchive(ctx, strings.TrimSuffix(path, "/")+"/")
	if err != nil {
		return err
	}
	defer whole.Close()
	archive, packer := io.Pipe()
	defer archive.Close()
	go func() { packer.CloseWithError(repack(packer, whole, f.patterns())) }()
	return to.WriteArchive(ctx, remote, archive)
}

// holds reports whether remote, in to, is at or below f's absolute directory dir.
func (f Files) holds(ctx context.Context, dir string, to Files, remote string) (bool, error) {
	if f.owner != to.owner {
		return false, nil
	}
	if !path.IsAbs(remote) {
		home, err := to.Stat(ctx, "~")
		if err != nil {
			return false, err
		}
		remote = path.Join(home.Path, strings.TrimPrefix(remote, "~"))
	}
	return strings.HasPrefix(path.Clean(remote)+"/", strings.TrimSuffix(dir, "/")+"/"), nil
}

// repack copies a tar, less what is excluded and what a copy does not keep.
func repack(w io.Writer, r io.Reader, excluded []string) error {
	in, out := tar.NewReader(r), tar.NewWriter(w)
	// Every entry must be in a directory that the archive has made, so that none is written through one of its links.
	directories := map[string]bool{".": true}
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		} else if err != nil {
			return fmt.Errorf("reading the sandbox's archive: %w", err)
		}
		name := path.Clean(header.Name)
		if !slices.Contains([]byte{tar.TypeDir, tar.TypeReg, tar.TypeSymlink}, header.Typeflag) || exclude.Matches(excluded, "/"+name) {
			continue
		}
		if _, repeated := directories[name]; repeated || name == ".." || !directories[path.Dir(name)] {
			return fmt.Errorf("the sandbox's archive names %q, which is outside the directory", header.Name)
		}
		if header.Typeflag != tar.TypeReg {
			directories[name] = header.Typeflag == tar.TypeDir
		}
		kept := &tar.Header{Typeflag: header.Typeflag, Name: name, Linkname: header.Linkname, Size: header.Size, Mode: header.Mode & 0o777, ModTime: header.ModTime}
		if err := out.WriteHeader(kept); err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			return err
		}
	}
}
