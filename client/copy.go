package client

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/lib/exclude"
	"github.com/brig-sandbox/brig/internal/lib/sparse"
)

// Upload copies a local file or directory into the sandbox, as cp -R would: into
// remote if that is a directory or ends in a slash, and otherwise to remote
// itself. A source that ends in "/." stands for what it holds. Symbolic links
// inside a directory stay links; sockets, pipes and devices are left out.
func (f Files) Upload(ctx context.Context, local, remote string) error {
	source, err := os.Stat(local)
	if err != nil {
		return err
	}
	if remote, err = f.destination(ctx, filepath.ToSlash(local), remote); err != nil {
		return err
	}
	if !source.IsDir() {
		file, err := os.Open(local)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = f.Write(ctx, remote, file, source.Mode())
		return err
	}
	root, err := os.OpenRoot(local)
	if err != nil {
		return err
	}
	defer root.Close()
	archive, packer := io.Pipe()
	defer archive.Close()
	go func() { packer.CloseWithError(pack(packer, root, f.patterns())) }()
	return f.WriteArchive(ctx, remote, archive)
}

// destination returns the path that source gets when it is copied to remote.
func (f Files) destination(ctx context.Context, source, remote string) (string, error) {
	if err := exclude.Check(f.patterns()); err != nil {
		return "", err
	}
	target, err := f.Stat(ctx, remote)
	if err != nil && v1.CodeOf(err) != v1.CodeFileNotFound {
		return "", err
	}
	if strings.HasSuffix(remote, "/") || (err == nil && target.IsDir()) {
		remote = strings.TrimSuffix(remote, "/") + "/" + copyName(source)
	}
	return remote, nil
}

// permOf returns the permissions that a copy of a file gets.
func permOf(file *v1.FileInfo) fs.FileMode {
	perm, err := strconv.ParseUint(file.Mode, 8, 12)
	if err != nil || file.Type != v1.TypeFile {
		return 0o644
	}
	return fs.FileMode(perm)
}

// copyName returns the name that source has in the directory that it is copied into.
func copyName(source string) string {
	if name := path.Base(source); name != ".." && name != "/" && name != "~" {
		return name
	}
	return "."
}

func pack(w io.Writer, root *os.Root, excluded []string) error {
	archive := tar.NewWriter(w)
	err := fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if name != "." && exclude.Matches(excluded, "/"+name) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		if err != nil || name == "." || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return err
		}
		info, err := root.Lstat(name)
		if err != nil {
			return err
		}
		header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime().Truncate(time.Second)}
		switch entry.Type() {
		case fs.ModeDir:
			header.Typeflag, header.Name = tar.TypeDir, name+"/"
			return archive.WriteHeader(header)
		case fs.ModeSymlink:
			target, err := root.Readlink(name)
			if err != nil {
				return err
			}
			header.Typeflag, header.Linkname = tar.TypeSymlink, filepath.ToSlash(target)
			return archive.WriteHeader(header)
		}
		file, err := root.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		header.Size = info.Size()
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err = io.CopyN(archive, file, header.Size)
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("%s shrank while it was being copied", name)
		}
		return err
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

// Download is the reverse of [Files.Upload]. Whatever the sandbox sends, nothing
// is written outside the copy's own path, and no file is left half-written.
// Owners and setuid bits are not copied. Runs of zeros become holes.
func (f Files) Download(ctx context.Context, remote, local string) error {
	source, err := f.Stat(ctx, remote)
	if err := cmp.Or(exclude.Check(f.patterns()), err); err != nil {
		return err
	}
	// The name comes from the caller's arguments, never from the sandbox's answer.
	dir, name := filepath.Dir(local), filepath.Base(local)
	if target, err := os.Stat(local); (err == nil && target.IsDir()) || strings.HasSuffix(filepath.ToSlash(local), "/") {
		dir, name = local, copyName(remote)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	parent, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer parent.Close()
	if source.IsDir() {
		return f.downloadDirectory(ctx, remote, parent, name)
	}
	content, err := f.Open(ctx, remote)
	if err != nil {
		return err
	}
	defer content.Close()
	if target, err := os.Stat(filepath.Join(dir, name)); err == nil && !target.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", filepath.Join(dir, name))
	}
	return writeFile(parent, name, content, permOf(source), source.ModifiedAt)
}

func (f Files) downloadDirectory(ctx context.Context, remote string, parent *os.Root, name string) error {
	archive, err := f.OpenArchive(ctx, strings.TrimSuffix(remote, "/")+"/")
	if err != nil {
		return err
	}
	defer archive.Close()
	if info, err := parent.Lstat(name); err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a directory", filepath.Join(parent.Name(), name))
	}
	if err := parent.MkdirAll(name, 0o777); err != nil {
		return err
	}
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close()
	return unpack(archive, root, f.patterns()...)
}

func unpack(r io.Reader, root *os.Root, excluded ...string) error {
	// A new directory gets its own permissions last, since they may forbid writing.
	var directories []*tar.Header
	archive := tar.NewReader(r)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("reading the sandbox's archive: %w", err)
		}
		name := filepath.Clean(filepath.FromSlash(header.Name))
		if !filepath.IsLocal(name) {
			return fmt.Errorf("the sandbox's archive names %q, which is outside the directory", header.Name)
		}
		if exclude.Matches(excluded, path.Clean("/"+header.Name)) {
			continue
		}
		if _, err := root.Lstat(name); err != nil && header.Typeflag == tar.TypeDir {
			directories = append(directories, &tar.Header{Name: name, Mode: header.Mode})
		}
		if err := unpackEntry(root, name, header, archive); err != nil {
			return fmt.Errorf("unpacking %q: %w", header.Name, err)
		}
	}
	for _, dir := range slices.Backward(directories) {
		info, err := root.Lstat(dir.Name)
		// Starting from the present permissions keeps the umask in force.
		if err == nil && info.IsDir() {
			err = root.Chmod(dir.Name, info.Mode().Perm()&fs.FileMode(dir.Mode))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func unpackEntry(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	if err := root.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, 0o777)
	case tar.TypeReg:
		return writeFile(root, name, content, fs.FileMode(header.Mode), header.ModTime)
	case tar.TypeSymlink:
		return replace(root, name, func(temporary string) error { return root.Symlink(header.Linkname, temporary) })
	case tar.TypeLink:
		return replace(root, name, func(temporary string) error { return root.Link(filepath.FromSlash(header.Linkname), temporary) })
	default:
		return nil
	}
}

func writeFile(root *os.Root, name string, content io.Reader, perm fs.FileMode, modified time.Time) error {
	return replace(root, name, func(temporary string) error {
		file, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm.Perm())
		if err != nil {
			return err
		}
		out := &sparse.Writer{File: file}
		_, err = io.Copy(out, content)
		if err := errors.Join(err, out.Finish(), file.Close()); err != nil {
			return err
		}
		return root.Chtimes(temporary, time.Time{}, modified)
	})
}

// replace has create make a file beside name, and then renames it to name.
func replace(root *os.Root, name string, create func(temporary string) error) error {
	temporary := filepath.Join(filepath.Dir(name), ".brig-"+rand.Text())
	// A rename of one hard link onto another leaves both.
	defer func() { _ = root.Remove(temporary) }()
	if err := create(temporary); err != nil {
		return err
	}
	return root.Rename(temporary, name)
}
