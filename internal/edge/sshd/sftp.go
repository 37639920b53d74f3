package sshd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/pkg/sftp"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

const maxLinkHops = 40

// fileServer serves SFTP by the API's calls for files. What those can't do, such as chmod, runs as a command.
type fileServer struct {
	target
	ctx   context.Context
	files client.Files

	mu sync.Mutex
	// writing has the files that are open for writing, by path.
	writing map[string]*draft // guarded by mu
}

func (t target) serveFiles(ctx context.Context, channel io.ReadWriter) error {
	s := &fileServer{target: t, ctx: ctx, files: t.client.Files(t.sandbox).As(t.user), writing: map[string]*draft{}}
	home, err := s.files.Stat(ctx, "~")
	if err != nil {
		return err
	}
	handlers := sftp.Handlers{FileGet: s, FilePut: s, FileCmd: s, FileList: s}
	if err := sftp.NewRequestServer(keptOpen{channel}, handlers, sftp.WithStartDirectory(home.Path)).Serve(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// keptOpen leaves the closing of a channel to its session, which has an exit status to send first.
type keptOpen struct{ io.ReadWriter }

func (keptOpen) Close() error { return nil }

// status returns err as SFTP's clients expect it.
func status(err error) error {
	if v1.CodeOf(err) == v1.CodeFileNotFound {
		return syscall.ENOENT
	}
	return err
}

// run runs a program as the session's user.
func (s *fileServer) run(args ...string) error {
	result, err := s.client.Exec(s.ctx, s.sandbox, v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: args, User: s.user, Cwd: "/"}})
	if err == nil && result.ExitCode != 0 {
		err = errors.New(strings.TrimSpace(result.Stderr))
	}
	return err
}

// Filecmd implements [sftp.FileCmder]. The API's calls do more than SFTP's, such as removing a whole tree, so each is checked first.
func (s *fileServer) Filecmd(r *sftp.Request) error {
	switch r.Method {
	case "Setstat":
		if r.Attributes() == nil {
			return sftp.ErrSSHFxBadMessage
		}
		return s.setAttributes(r.Filepath, r.AttrFlags(), r.Attributes())
	case "Symlink":
		return s.run("ln", "-sT", "--", r.Filepath, r.Target)
	case "Link":
		return s.run("ln", "-T", "--", r.Filepath, r.Target)
	case "Rename":
		if err := s.requireNew(r.Target); err != nil {
			return err
		}
		return s.PosixRename(r)
	case "Mkdir":
		if err := s.requireNew(r.Filepath); err != nil {
			return err
		}
		_, err := s.files.Mkdir(s.ctx, r.Filepath)
		return status(err)
	case "Remove", "Rmdir":
		return status(s.remove(r.Filepath, r.Method == "Rmdir"))
	default:
		return sftp.ErrSSHFxOpUnsupported
	}
}

// requireNew fails unless a path is free, and its directory exists.
func (s *fileServer) requireNew(name string) error {
	if _, err := s.files.Stat(s.ctx, name); err == nil {
		return fs.ErrExist
	}
	_, err := s.files.Stat(s.ctx, path.Dir(name))
	return status(err)
}

// PosixRename implements [sftp.PosixRenameFileCmder].
func (s *fileServer) PosixRename(r *sftp.Request) error {
	if _, err := s.files.Move(s.ctx, r.Filepath, r.Target); err != nil {
		return status(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.writing[r.Filepath]; d != nil {
		delete(s.writing, r.Filepath)
		d.path, s.writing[r.Target] = r.Target, d
	}
	return nil
}

func (s *fileServer) remove(name string, directory bool) error {
	file, err := s.files.Stat(s.ctx, name)
	switch {
	case err != nil:
		return err
	case file.Type == v1.TypeDirectory && !directory:
		return errors.New("it is a directory")
	case file.Type != v1.TypeDirectory && directory:
		return errors.New("it is not a directory")
	case directory:
		if entries, err := s.files.List(s.ctx, name, 1); err != nil || len(entries) > 0 {
			return errors.Join(err, errors.New("the directory is not empty"))
		}
	}
	s.mu.Lock()
	delete(s.writing, name)
	s.mu.Unlock()
	return s.files.Remove(s.ctx, name)
}

func (s *fileServer) setAttributes(name string, flags sftp.FileAttrFlags, to *sftp.FileStat) (err error) {
	if d := s.draftAt(name); d != nil {
		return d.setAttributes(flags, to)
	}
	if flags.Size {
		err = s.run("truncate", "-cs", strconv.FormatUint(to.Size, 10), name)
	}
	if flags.UidGid && err == nil {
		err = s.run("chown", fmt.Sprintf("%d:%d", to.UID, to.GID), name)
	}
	if flags.Permissions && err == nil {
		err = s.run("chmod", fmt.Sprintf("%05o", to.Mode&0o7777), name)
	}
	if flags.Acmodtime && err == nil {
		err = s.run("touch", "-cd", fmt.Sprintf("@%d", to.Mtime), name)
	}
	return err
}

// Filelist implements [sftp.FileLister].
func (s *fileServer) Filelist(r *sftp.Request) (sftp.ListerAt, error) {
	if r.Method != "List" {
		file, err := s.follow(r.Filepath)
		if err != nil {
			return nil, err
		}
		return listing{*file}, nil
	}
	entries, err := s.files.List(s.ctx, r.Filepath, 1)
	return listing(entries), status(err)
}

// follow describes what a path leads to, with the size that an open draft gives it.
func (s *fileServer) follow(name string) (*v1.FileInfo, error) {
	for range maxLinkHops {
		file, err := s.files.Stat(s.ctx, name)
		if err != nil {
			return nil, status(err)
		}
		if file.LinkTarget == "" {
			if d := s.draftAt(name); d != nil {
				file.Size, err = d.Seek(0, io.SeekEnd)
			}
			return file, err
		}
		if name = file.LinkTarget; !path.IsAbs(name) {
			name = path.Dir(file.Path) + "/" + name
		}
	}
	return nil, errors.New("there are too many links")
}

// Lstat implements [sftp.LstatFileLister].
func (s *fileServer) Lstat(r *sftp.Request) (sftp.ListerAt, error) {
	file, err := s.files.Stat(s.ctx, r.Filepath)
	if err != nil {
		return nil, status(err)
	}
	return listing{*file}, nil
}

// Readlink implements [sftp.ReadlinkFileLister].
func (s *fileServer) Readlink(name string) (string, error) {
	file, err := s.files.Stat(s.ctx, name)
	if err != nil {
		return "", status(err)
	}
	if file.Type != v1.TypeSymlink {
		return "", errors.New("it is not a link")
	}
	return file.LinkTarget, nil
}

type listing []v1.FileInfo

func (l listing) ListAt(page []fs.FileInfo, offset int64) (n int, err error) {
	for ; n < len(page) && offset+int64(n) < int64(len(l)); n++ {
		page[n] = fileInfo{l[offset+int64(n)]}
	}
	if n < len(page) {
		err = io.EOF
	}
	return n, err
}

type fileInfo struct{ file v1.FileInfo }

var fileTypes = map[string]fs.FileMode{v1.TypeDirectory: fs.ModeDir, v1.TypeSymlink: fs.ModeSymlink, v1.TypeOther: fs.ModeSocket}

func (f fileInfo) Name() string       { return f.file.Name }
func (f fileInfo) Size() int64        { return f.file.Size }
func (f fileInfo) ModTime() time.Time { return f.file.ModifiedAt }
func (f fileInfo) IsDir() bool        { return f.file.Type == v1.TypeDirectory }
func (fileInfo) Sys() any             { return nil }
func (f fileInfo) Uid() uint32        { return uint32(f.file.UID) } //nolint:revive,staticcheck // The library names it.
func (f fileInfo) Gid() uint32        { return uint32(f.file.GID) }

func (f fileInfo) Mode() fs.FileMode {
	perm, _ := strconv.ParseUint(f.file.Mode, 8, 12) // A malformed one permits nothing.
	return fileTypes[f.file.Type] | fs.FileMode(perm).Perm()
}
