//go:build e2e

package guest_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/brig-sandbox/brig/internal/guest/agent"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

func (b *box) read(t *testing.T, path string, part agent.Range) string {
	t.Helper()
	file := must(b.Files("").Read(t.Context(), path, part))(t)
	defer file.Close()
	return string(must(io.ReadAll(file))(t))
}

func (b *box) write(t *testing.T, path, content string) agent.FileInfo {
	t.Helper()
	return must(b.Files("").Write(t.Context(), path, strings.NewReader(content), agent.WriteOptions{}))(t)
}

func testFiles(t *testing.T, b *box) {
	ctx, files := b.rig.Context(t), b.Files("")

	t.Run("write and read", func(t *testing.T) {
		info := b.write(t, "~/new/dir/é.txt", "0123456789")
		equal(t, fmt.Sprint(info.Path, " ", info.Size, info.Mode, " ", info.Owner), "/home/user/new/dir/é.txt 10 -rw-r--r-- user")
		b.Expect(t, "stat -c %U /home/user/new", "user")
		for part, want := range map[agent.Range]string{{}: "0123456789", {Offset: 2, Length: 3}: "234", {Offset: -2}: "89", {Offset: 50}: "", {Offset: 8, Length: 9}: "89"} {
			equal(t, b.read(t, "new/dir/é.txt", part), want)
		}
		b.write(t, "empty", "")
		equal(t, b.read(t, "empty", agent.Range{}), "")
		equal(t, b.read(t, "/proc/sys/kernel/hostname", agent.Range{}), b.ID+"\n")
	})

	t.Run("refusals", func(t *testing.T) {
		b.Sh(t, "mkfifo /tmp/fifo; ln -s loop /tmp/loop")
		for path, want := range map[string]sandbox.Code{"/tmp": sandbox.CodeInvalid, "/tmp/fifo": sandbox.CodeInvalid, "/tmp/loop": sandbox.CodeInvalid, "/dev/zero": sandbox.CodeInvalid} {
			wantCode(t, errorOf(files.Read(ctx, path, agent.Range{})), want)
			wantCode(t, errorOf(files.Write(ctx, path, bytes.NewReader(make([]byte, 8<<20)), agent.WriteOptions{})), want)
		}
		wantCode(t, errorOf(files.Read(ctx, "missing", agent.Range{})), sandbox.CodeFileNotFound)
		wantCode(t, errorOf(files.Stat(ctx, "/etc/passwd/x")), sandbox.CodeFileNotFound)
		wantCode(t, errorOf(b.Files("stranger").Stat(ctx, "/")), sandbox.CodeUnknownUser)
		wantCode(t, errorOf(files.Mkdir(ctx, "/tmp")), sandbox.CodeAlreadyExists)
		wantCode(t, errorOf(files.Mkdir(ctx, "/etc/passwd")), sandbox.CodeInvalid)
		wantCode(t, errorOf(files.List(ctx, "/etc/passwd", 1)), sandbox.CodeInvalid)
		wantCode(t, files.Remove(ctx, "missing"), sandbox.CodeFileNotFound)
		wantCode(t, files.Remove(ctx, ""), sandbox.CodeInvalid)
	})

	t.Run("a replacement keeps mode, owner, attributes and links", func(t *testing.T) {
		b.Sh(t, "cd /tmp; echo old >script; chmod 750 script; ln -s script link; ln -s later dangling")
		must(files.SetXattrs(ctx, "/tmp/link", agent.XattrChange{Set: map[string]string{"user.a.x": "1", "user.b": "2"}}))(t)
		change := agent.XattrChange{ClearPrefix: "user.a.", Set: map[string]string{"user.a.y": "3"}}
		info := must(files.Write(ctx, "/tmp/link", strings.NewReader("new"), agent.WriteOptions{Xattrs: change}))(t)
		equal(t, fmt.Sprint(info.LinkTarget, " ", info.ResolvedPath, " ", info.ResolvedMode, info.Xattrs), "script /tmp/script -rwxr-x--- map[user.a.y:3 user.b:2]")
		b.write(t, "/tmp/dangling", "!")
		b.Expect(t, "cd /tmp; cat script later; stat -c %U script", "new!root")
	})

	t.Run("a failed write leaves the old file", func(t *testing.T) {
		b.write(t, "safe/file", "old")
		failure := errors.New("the client left")
		_, err := files.Write(ctx, "safe/file", io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), iotest.ErrReader(failure)), agent.WriteOptions{})
		equal(t, err, failure)
		b.awaitSuccess(t, `[ "$(ls -A /home/user/safe)" = file ]`)
		equal(t, b.read(t, "safe/file", agent.Range{}), "old")
	})

	t.Run("a big file passes with flat memory", func(t *testing.T) {
		sent, got := crc32.NewIEEE(), crc32.NewIEEE()
		must(files.Write(ctx, "big", io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{2}), 64<<20), sent), agent.WriteOptions{}))(t)
		file := must(files.Read(ctx, "big", agent.Range{}))(t)
		defer file.Close()
		equal(t, must(io.Copy(got, file))(t), 64<<20)
		equal(t, got.Sum32(), sent.Sum32())
		check(t, files.Remove(ctx, "big"))
		b.Sh(t, "read _ pages _ </proc/1/statm; echo $pages; [ $pages -lt 15000 ]")
	})

	t.Run("list, move and remove", func(t *testing.T) {
		b.Sh(t, "mkdir -p /tmp/tree/a/deep; cd /tmp/tree; touch a/deep/x a.txt b; ln -s a link")
		names := func(dir string, depth int) (names string) {
			for _, info := range must(files.List(ctx, dir, depth))(t) {
				names += strings.TrimPrefix(info.Path, dir)
			}
			return names
		}
		equal(t, names("/tmp/tree", 0), "/a/a.txt/b/link")
		equal(t, names("/tmp/tree", 2), "/a/a/deep/a.txt/b/link")
		equal(t, names("/tmp/tree/link", 1), "/deep")
		equal(t, must(files.Move(ctx, "/tmp/tree", "/dev/shm/other/tree"))(t).Name, "tree")
		equal(t, names("/dev/shm/other/tree", 9), "/a/a/deep/a/deep/x/a.txt/b/link")
		must(files.Move(ctx, "/etc/skel", "/tmp/skel"))(t)
		check(t, files.Remove(ctx, "/dev/shm/other"))
		b.Sh(t, "! ls -d /tmp/tree && ! ls -d /dev/shm/other && ! ls -d /etc/skel && test -s /tmp/skel/.bashrc")
	})
}

// tarOf makes a tar from lines such as "dir/", "file=content" and "link->target".
func tarOf(t *testing.T, entries ...string) io.Reader {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, entry := range entries {
		name, content, _ := strings.Cut(entry, "=")
		header := &tar.Header{Name: name, Mode: 0o750, Uid: 7, Size: int64(len(content))}
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header.Typeflag, header.Name, header.Linkname = tar.TypeSymlink, name, target
		}
		check(t, w.WriteHeader(header))
		must(io.WriteString(w, content))(t)
	}
	check(t, w.Close())
	return &archive
}

func testArchives(t *testing.T, b *box) {
	ctx, files := b.rig.Context(t), b.Files("")
	check(t, files.WriteTar(ctx, "up", tarOf(t, "./", "d/", "d/f=text", "implied/g=more", "l->d/f")))
	b.Expect(t, "cd /home/user/up; cat l; stat -c ' %U %a' d/f", "text user 750")

	for path, want := range map[string]string{"up": "d/ d/f implied/ implied/g l", "up/d/f": "f"} {
		archive := must(files.ReadTar(ctx, path))(t)
		defer archive.Close()
		var names []string
		for r := tar.NewReader(archive); ; {
			header, err := r.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			check(t, err)
			names = append(names, header.Name)
		}
		equal(t, strings.Join(names, " "), want)
	}

	for _, bad := range []io.Reader{
		tarOf(t, "../out=x"), tarOf(t, "d=a file in place of a directory"), strings.NewReader(strings.Repeat("not a tar", 100)),
		io.LimitReader(tarOf(t, "d/f="+strings.Repeat("x", 2000)), 1500),
	} {
		wantCode(t, files.WriteTar(ctx, "up", bad), sandbox.CodeInvalid)
	}
	b.Expect(t, "cd /home/user/up; ls -A d; cat d/f", "f\ntext")
}

func testWatch(t *testing.T, b *box) {
	ctx, files := b.rig.Context(t), b.Files("")
	must(files.Mkdir(ctx, "watched/old"))(t)
	w := must(files.Watch(ctx, "watched", agent.WatchOptions{Recursive: true, Entries: true}))(t)
	defer w.Close()
	polled := must(files.CreateWatcher(ctx, "watched", agent.WatchOptions{}))(t)
	expect := func(want string) agent.FileEvent {
		t.Helper()
		for {
			event := must(w.Next(ctx))(t)
			if strings.Contains(event.Name, ".brig") {
				t.Errorf("a temporary file shows: %+v", event)
			}
			if fmt.Sprint(event.Type, " ", event.Name) == want {
				return event
			}
		}
	}

	b.write(t, "watched/f", "abc")
	expect("create f")
	equal(t, expect("write f").Entry.Size, 3)
	b.pool.Reset()
	b.write(t, "watched/old/g", "")
	expect("write old/g")
	b.Sh(t, "cd /home/user/watched; chmod 600 f; mkdir -p a/b; touch a/b/c")
	expect("chmod f")
	expect("create a/b/c")
	b.Sh(t, "cd /home/user/watched; mv a z")
	expect("rename a")
	expect("create z/b/c")
	b.Sh(t, "rm /home/user/watched/z/b/c")
	expect("remove z/b/c")

	var seen []string
	for _, event := range must(b.PollWatcher(ctx, polled))(t) {
		seen = append(seen, fmt.Sprint(event.Type, " ", event.Name))
	}
	equal(t, strings.Join(seen, ", "), "create f, chmod f, write f, chmod f, create a, rename a, create z")
	equal(t, len(must(b.PollWatcher(ctx, polled))(t)), 0)
	check(t, b.RemoveWatcher(ctx, polled))
	wantCode(t, errorOf(b.PollWatcher(ctx, polled)), sandbox.CodeNotFound)

	check(t, files.Remove(ctx, "watched"))
	var err error
	for err == nil {
		_, err = w.Next(ctx)
	}
	wantCode(t, err, sandbox.CodeFileNotFound)
}

func testLayers(t *testing.T, b *box) {
	ctx := b.rig.Context(t)
	b.Sh(t, `mkdir -p /srv/l/d; cd /srv/l; echo x >$'not\xfftext'; echo y >a; ln a b; ln -s a s; mkfifo p; chown 12:34 a; chmod 4711 a`)
	must(b.Files("").SetXattrs(ctx, "/srv/l/a", agent.XattrChange{Set: map[string]string{"user.k": "v"}}))(t)

	var paths []string
	check(t, b.Scan(ctx, func(e agent.ScanEntry) error {
		if top := strings.Split(e.Path, "/")[1]; slices.Contains([]string{"proc", "sys", "dev", "run", ".brig"}, top) || e.Path == "/etc/hostname" {
			return fmt.Errorf("the scan has %s", e.Path)
		}
		if strings.HasPrefix(e.Path, "/srv/l") {
			paths = append(paths, e.Path)
		}
		return nil
	}))
	equal(t, strings.Join(paths, " "), "/srv/l /srv/l/a /srv/l/b /srv/l/d /srv/l/not\xfftext /srv/l/p /srv/l/s")

	const describe = `cd /srv/l; stat -c '%N %A %u:%g %y' . *; stat -c %h b; cat b`
	before := b.Sh(t, describe)
	packed := must(b.Pack(ctx, append(paths, "/srv/gone")))(t)
	defer packed.Close()
	layer := must(io.ReadAll(packed))(t)
	b.Sh(t, "rm -r /srv/l")
	check(t, b.ApplyLayer(ctx, bytes.NewReader(layer)))
	b.Expect(t, describe, before)
	equal(t, must(b.Files("").Stat(ctx, "/srv/l/a"))(t).Xattrs["user.k"], "v")

	check(t, b.ApplyLayer(ctx, tarOf(t, "srv/l/d=now a file", "srv/l/a/", "srv/l/.wh..wh..opq", "etc/.wh.issue", "etc/.wh.absent", "proc/x=ignored", ".wh..brig")))
	b.Expect(t, "cd /srv/l; stat -c '%n %A %u' *; cat d; test ! -e /etc/issue", "a drwxr-x--- 7\nd -rwxr-x--- 7\nnow a file")
	wantCode(t, b.ApplyLayer(ctx, tarOf(t, "srv/.wh...")), sandbox.CodeInvalid)
}
