package sshd

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/pkg/sftp"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// SFTP's clients read many small pieces at once, in nearly their order. The API serves them in blocks.
const blockSize, keptBlocks = 4 << 20, 3

// blockReader reads a file of the sandbox.
type blockReader struct {
	server *fileServer
	path   string
	mu     sync.Mutex
	blocks *lru.Cache[int64, []byte]
}

// Fileread implements [sftp.FileReader].
func (s *fileServer) Fileread(r *sftp.Request) (io.ReaderAt, error) {
	blocks, _ := lru.New[int64, []byte](keptBlocks) // The size is positive.
	reader := &blockReader{server: s, path: r.Filepath, blocks: blocks}
	_, err := reader.block(0)
	return reader, err
}

func (r *blockReader) block(index int64) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if data, kept := r.blocks.Get(index); kept {
		return data, nil
	}
	content, err := r.server.files.OpenRange(r.server.ctx, r.path, index*blockSize, blockSize)
	if v1.CodeOf(err) == v1.CodeOutOfRange {
		return nil, nil
	} else if err != nil {
		return nil, status(err)
	}
	defer content.Close()
	data, err := io.ReadAll(io.LimitReader(content, blockSize))
	if err == nil {
		r.blocks.Add(index, data)
	}
	return data, err
}

func (r *blockReader) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		data, err := r.block(at / blockSize)
		if err != nil {
			return n, err
		}
		if at%blockSize >= int64(len(data)) {
			return n, io.EOF
		}
		n += copy(p[n:], data[at%blockSize:])
	}
	return n, nil
}

// draft is a file that is open for writing. It is kept on this machine, and replaces the sandbox's when it is closed.
type draft struct {
	*os.File
	server *fileServer
	// The fields below are guarded by server.mu.
	path string
	// flags and attributes are what is to be set once the content is there.
	flags      sftp.FileAttrFlags
	attributes sftp.FileStat
}

// Filewrite implements [sftp.FileWriter].
func (s *fileServer) Filewrite(r *sftp.Request) (io.WriterAt, error) { return s.OpenFile(r) }

// OpenFile implements [sftp.OpenFileWriter].
func (s *fileServer) OpenFile(r *sftp.Request) (sftp.WriterAtReaderAt, error) {
	open := r.Pflags()
	old, err := s.follow(r.Filepath)
	switch {
	case err == nil && open.Excl:
		return nil, fs.ErrExist
	case err == nil && old.Type != v1.TypeFile:
		return nil, errors.New("it is not a regular file")
	case errors.Is(err, fs.ErrNotExist) && open.Creat:
		if err = s.requireNew(r.Filepath); err == nil {
			_, err = s.files.Write(s.ctx, r.Filepath, strings.NewReader(""), newMode(r))
		}
	}
	if err != nil {
		return nil, err
	}
	local, err := os.CreateTemp("", "brig-sftp-")
	if err != nil {
		return nil, err
	}
	d := &draft{File: local, server: s, path: r.Filepath}
	if old != nil && !open.Trunc {
		if err := d.download(); err != nil {
			return nil, errors.Join(err, d.discard())
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing[r.Filepath] = d
	return d, nil
}

// newMode returns the permissions that an open asks for, or zero. The library drops the flags that say which
// attributes it has, but only permissions alone take four bytes.
func newMode(open *sftp.Request) fs.FileMode {
	const umask = 0o022
	if len(open.Attrs) != 4 {
		return 0
	}
	return fs.FileMode(binary.BigEndian.Uint32(open.Attrs)).Perm() &^ umask
}

func (s *fileServer) draftAt(name string) *draft {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writing[name]
}

func (d *draft) download() error {
	content, err := d.server.files.Open(d.server.ctx, d.path)
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.Copy(d.File, content)
	return err
}

func (d *draft) setAttributes(flags sftp.FileAttrFlags, to *sftp.FileStat) error {
	d.server.mu.Lock()
	defer d.server.mu.Unlock()
	if flags.UidGid {
		d.flags.UidGid, d.attributes.UID, d.attributes.GID = true, to.UID, to.GID
	}
	if flags.Permissions {
		d.flags.Permissions, d.attributes.Mode = true, to.Mode
	}
	if flags.Acmodtime {
		d.flags.Acmodtime, d.attributes.Mtime = true, to.Mtime
	}
	if flags.Size {
		return d.Truncate(int64(to.Size))
	}
	return nil
}

// withdraw ends the draft's claim on its path, and reports whether it still had that.
func (d *draft) withdraw() bool {
	d.server.mu.Lock()
	defer d.server.mu.Unlock()
	current := d.server.writing[d.path] == d
	if current {
		delete(d.server.writing, d.path)
	}
	return current
}

// TransferError implements [sftp.TransferError]: a transfer that broke off leaves the old file.
func (d *draft) TransferError(error) { d.withdraw() }

func (d *draft) discard() error { return errors.Join(d.File.Close(), os.Remove(d.Name())) }

// Close stores the draft, unless its file has been removed or opened anew.
func (d *draft) Close() (err error) {
	defer func() { err = errors.Join(err, d.discard()) }()
	if !d.withdraw() {
		return nil
	}
	if _, err := d.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if _, err := d.server.files.Write(d.server.ctx, d.path, d.File, 0); err != nil {
		return err
	}
	return d.server.setAttributes(d.path, d.flags, &d.attributes)
}
