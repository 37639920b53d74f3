package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// Files is a sandbox's files as one user names them. A relative path starts at
// the user's home, and new files belong to the user.
type Files struct {
	client *Client
	// owner is the path of the sandbox or volume that has the files.
	owner string
	user  string
	// exclude is a pointer so that Files can be compared.
	exclude *[]string
}

// Files returns a sandbox's files, as its template's user.
func (c *Client) Files(sandbox string) Files {
	return Files{client: c, owner: route("sandboxes", sandbox)}
}

// As returns the same files as another user.
func (f Files) As(user string) Files {
	f.user = user
	return f
}

// Excluding returns the same files, whose copies of a directory leave out what a pattern matches and all below that.
// A pattern has *, ? and [a-z]. It matches at any depth, unless it begins with a slash, which stands for the directory.
func (f Files) Excluding(patterns ...string) Files {
	all := slices.Clone(f.patterns())
	for _, pattern := range patterns {
		if rest, relative := strings.CutPrefix(pattern, "./"); relative {
			pattern = "/" + rest
		}
		all = append(all, strings.TrimRight(pattern, "/"))
	}
	f.exclude = &all
	return f
}

func (f Files) patterns() []string { return *cmp.Or(f.exclude, new([]string)) }

// request returns a request of the route under /files, with query names and values.
func (f Files) request(method, under string, query ...string) request {
	return request{method: method, path: f.owner + "/files" + under, query: queryOf(append(query, "user", f.user)...)}
}

// ReadFile returns all of a file.
func (f Files) ReadFile(ctx context.Context, path string) ([]byte, error) {
	file, err := f.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// Open streams a file. The reader must be closed.
func (f Files) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	return f.OpenRange(ctx, path, 0, 0)
}

// OpenRange streams at most length bytes of a file from offset; a length of zero
// is all the rest. After a broken connection it goes on where it was, unless
// the file has changed. An offset past the end fails with [v1.CodeOutOfRange].
func (f Files) OpenRange(ctx context.Context, path string, offset, length int64) (io.ReadCloser, error) {
	if offset < 0 || length < 0 {
		return nil, errors.New("the offset and the length can't be negative")
	}
	file := &fileReader{ctx: ctx, files: f, path: path, offset: offset}
	if err := file.open(length); err != nil {
		return nil, err
	}
	return file, nil
}

type fileReader struct {
	ctx   context.Context
	files Files
	path  string
	body  io.ReadCloser
	etag  string
	// offset is the next byte to read, and left how many remain, or -1 if a proxy hid that.
	offset, left int64
}

func (r *fileReader) open(length int64) error {
	get := r.files.request(http.MethodGet, "", "path", r.path)
	get.header = http.Header{"Accept-Encoding": {"identity"}}
	if length > 0 {
		get.header.Set("Range", fmt.Sprintf("bytes=%d-%d", r.offset, uint64(r.offset)+uint64(length)-1))
	} else if r.offset > 0 {
		get.header.Set("Range", fmt.Sprintf("bytes=%d-", r.offset))
	}
	resp, err := r.files.client.open(r.ctx, get)
	if err != nil {
		return err
	}
	if r.body != nil && resp.Header.Get("ETag") != r.etag {
		resp.Body.Close()
		return fmt.Errorf("%s changed while it was being read", r.path)
	}
	r.body, r.etag, r.left = resp.Body, resp.Header.Get("ETag"), resp.ContentLength
	return nil
}

func (r *fileReader) Read(p []byte) (int, error) {
	var wait backoff
	for {
		n, err := r.body.Read(p)
		r.offset += int64(n)
		r.left -= int64(n)
		switch {
		case err == nil || errors.Is(err, io.EOF):
			return n, err
		case n > 0:
			// The next read fails in the same way.
			return n, nil
		}
		if err := r.files.client.waitToRetry(r.ctx, &wait, r.files.client.connectionError(r.ctx, err), r.left > 0); err != nil {
			return 0, err
		}
		r.body.Close()
		if err := r.open(r.left); err != nil {
			return 0, err
		}
	}
}

func (r *fileReader) Close() error {
	r.left = 0
	return r.body.Close()
}

// Write replaces a file with all of content, and makes its parents. A zero perm
// keeps the old file's permissions, or gives 0644. If the write fails, the old
// file is as it was. It is retried if content is an io.ReaderAt and an io.Seeker.
func (f Files) Write(ctx context.Context, path string, content io.Reader, perm fs.FileMode) (*v1.FileInfo, error) {
	put := f.request(http.MethodPut, "", "path", path)
	if perm.Perm() != 0 {
		put.query.Set("mode", fmt.Sprintf("%04o", perm.Perm()))
	}
	put.upload = content
	return call[v1.FileInfo](ctx, f.client, put)
}

// Stat describes a file, and a symbolic link itself.
func (f Files) Stat(ctx context.Context, path string) (*v1.FileInfo, error) {
	return call[v1.FileInfo](ctx, f.client, f.request(http.MethodGet, "/stat", "path", path))
}

// List describes what a directory holds, down to depth levels.
func (f Files) List(ctx context.Context, path string, depth int) ([]v1.FileInfo, error) {
	get := f.request(http.MethodGet, "/list", "path", path, "depth", strconv.Itoa(max(depth, 1)))
	return Collect(list[v1.FileInfo](ctx, f.client, get.path, get.query))
}

// Mkdir makes a directory and its parents, unless it exists.
func (f Files) Mkdir(ctx context.Context, path string) (*v1.FileInfo, error) {
	post := f.request(http.MethodPost, "/mkdir")
	post.body, post.repeatable = v1.MkdirRequest{Path: path}, true
	return call[v1.FileInfo](ctx, f.client, post)
}

// Move renames a file or directory, and makes the parents of to.
func (f Files) Move(ctx context.Context, from, to string) (*v1.FileInfo, error) {
	post := f.request(http.MethodPost, "/move")
	post.body = v1.MoveRequest{From: from, To: to}
	return call[v1.FileInfo](ctx, f.client, post)
}

// Remove removes a file, or a directory and all in it.
func (f Files) Remove(ctx context.Context, path string) error {
	return f.client.remove(ctx, f.request(http.MethodDelete, "", "path", path), v1.CodeFileNotFound)
}

// OpenArchive streams a tar of what a directory holds. The sandbox wrote it:
// distrust its names and links, as [Files.Download] does. The reader must be closed.
func (f Files) OpenArchive(ctx context.Context, dir string) (io.ReadCloser, error) {
	get := f.request(http.MethodGet, "/archive", "path", dir)
	get.query["exclude"] = f.patterns()
	resp, err := f.client.open(ctx, get)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// WriteArchive unpacks a tar, which may be gzipped, into a directory, which it makes.
func (f Files) WriteArchive(ctx context.Context, dir string, archive io.Reader) error {
	put := f.request(http.MethodPut, "/archive", "path", dir)
	put.upload, put.header = archive, http.Header{"Content-Type": {v1.MediaTypeTar}}
	return f.client.do(ctx, put, nil)
}

// Watcher reports the changes in a directory. It must be closed.
type Watcher struct {
	ctx     context.Context
	cancel  context.CancelFunc
	client  *Client
	request request
	events  *lines[v1.FileEvent]
}

// Watch reports every change in dir from the moment that it returns, until ctx ends.
func (f Files) Watch(ctx context.Context, dir string, recursive bool) (*Watcher, error) {
	w := &Watcher{client: f.client, request: f.request(http.MethodGet, "/watch", "path", dir, "recursive", strconv.FormatBool(recursive))}
	w.ctx, w.cancel = context.WithCancel(ctx)
	if _, err := w.Next(); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Next returns the next change. After a broken connection it watches again and
// returns [v1.FileReady]: the changes in between were missed.
func (w *Watcher) Next() (event v1.FileEvent, err error) {
	err = w.client.retry(w.ctx, w.request, func() error {
		if w.events == nil {
			if w.events, err = sendLines[v1.FileEvent](w.ctx, w.client, w.request); err != nil {
				return err
			}
		}
		if event, err = w.events.next(w.ctx); err != nil {
			w.events.close()
			w.events = nil
		}
		if errors.Is(err, io.EOF) {
			return w.client.connectionError(w.ctx, io.ErrUnexpectedEOF)
		}
		return err
	})
	return event, err
}

// Close ends the watch. It may be called during Next, which then fails.
func (w *Watcher) Close() { w.cancel() }
