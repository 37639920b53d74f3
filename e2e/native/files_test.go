//go:build e2e

package native

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestFiles(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, server *harness.Server) {
		r := newRig(t, server)
		r.create(v1.CreateSandboxRequest{})
		r.run(map[string]func(*rig){
			"write, stat, list, move and remove":    testFileOperations,
			"ranges":                                testRanges,
			"guest bytes are downloads":             testDownloadHeaders,
			"an aborted write leaves the old file":  testAbortedWrite,
			"a broken download goes on":             testResumedDownload,
			"directories in and out":                testDirectories,
			"links never lead a download elsewhere": testPlantedLinks,
			"a gzipped archive":                     testGzippedArchive,
			"watch":                                 testWatch,
		})
	})
}

func (r *rig) write(path, content string) *v1.FileInfo {
	r.Helper()
	return must(r.Files(r.id).Write(r.ctx, path, strings.NewReader(content), 0))(r)
}

func (r *rig) read(path string) string {
	r.Helper()
	return string(must(r.Files(r.id).ReadFile(r.ctx, path))(r))
}

func testFileOperations(r *rig) {
	files := r.Files(r.id)
	const name = "ops/a b/100% é?&#+.txt"
	info := r.write(name, "one\r\n")
	equal(r, "written", fmt.Sprintln(info.Path, info.Type, info.Size, info.Mode, info.Owner), "/home/user/"+name+" file 5 0644 user\n")
	equal(r, "as a command sees it", r.sh("cat ops/*/*"), "one\r")
	r.write("ops/empty", "")
	equal(r, "an empty file", r.read("ops/empty"), "")
	script := must(files.As("root").Write(r.ctx, "/home/user/ops/run", strings.NewReader("#!/bin/sh\n"), 0o750))(r)
	equal(r, "as root", script.Owner+" "+script.Mode, "root 0750")

	for range 2 {
		equal(r, "mkdir", must(files.Mkdir(r.ctx, "ops/x/y"))(r).Type, v1.TypeDirectory)
	}
	equal(r, "moved", must(files.Move(r.ctx, name, "ops/x/moved"))(r).Name, "moved")
	r.sh("ln -s x ops/link")
	link := must(files.Stat(r.ctx, "ops/link"))(r)
	equal(r, "link", fmt.Sprintln(link.Type, link.LinkTarget, link.TargetType), "symlink x directory\n")
	for depth, want := range map[int]string{1: "a b,empty,link,run,x,", 2: "a b,empty,link,run,x,moved,y,"} {
		var names string
		for _, entry := range must(files.List(r.ctx, "ops", depth))(r) {
			names += entry.Name + ","
		}
		equal(r, "listing", names, want)
	}
	r.failsWith(v1.CodeInvalid, second(files.ReadFile(r.ctx, "ops")))
	r.failsWith(v1.CodeInvalid, files.Remove(r.ctx, ""))
	r.check(files.Remove(r.ctx, "ops"))
	r.failsWith(v1.CodeFileNotFound, second(files.Stat(r.ctx, "ops")))
	r.failsWith(v1.CodeFileNotFound, files.Remove(r.ctx, "ops"))
}

func testRanges(r *rig) {
	r.write("digits", "0123456789")
	path := "/sandboxes/" + r.id + "/files?path=digits"
	for header, want := range map[string]string{
		"bytes=2-4": "206 bytes 2-4/10 234", "bytes=0-0": "206 bytes 0-0/10 0", "bytes=7-": "206 bytes 7-9/10 789",
		"bytes=-2": "206 bytes 8-9/10 89", "bytes=-99": "206 bytes 0-9/10 0123456789",
		"bytes=8-99999999999999999999": "206 bytes 8-9/10 89", "bytes=10-": `416 bytes */10 {"error":{"code":"out_of_range"`,
		"bytes=4-2": "400 ", "bytes=0-1,3-4": "400 ", "lines=1-2": "400 ",
	} {
		resp, body := r.raw("GET", path, "", "Range", header)
		r.contains(header, fmt.Sprint(resp.StatusCode, " ", resp.Header.Get("Content-Range"), " ", body), want)
	}
	resp, _ := r.raw("HEAD", path, "")
	equal(r, "length", resp.ContentLength, 10)
	for tag, want := range map[string]string{resp.Header.Get("ETag"): "89", `"stale"`: "0123456789"} {
		_, body := r.raw("GET", path, "", "Range", "bytes=8-", "If-Range", tag)
		equal(r, "If-Range "+tag, body, want)
	}
	equal(r, "through the client", string(must(io.ReadAll(must(r.Files(r.id).OpenRange(r.ctx, "digits", 3, 2))(r)))(r)), "34")
}

func testDownloadHeaders(r *rig) {
	r.write("site/\"x\r\nSet-Cookie: a.html", "<script>alert(1)</script>")
	for _, path := range []string{"/files?path=site/%22x%0D%0ASet-Cookie:+a.html", "/files/archive?path=site"} {
		resp, body := r.raw("GET", "/sandboxes/"+r.id+path, "")
		r.contains("body", body, "<script>")
		for name, want := range map[string]string{
			"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox",
			"Cache-Control": "no-store", "Content-Type": "application/",
		} {
			r.contains(name, resp.Header.Get(name), want)
		}
		equal(r, "cookies", len(resp.Cookies()), 0)
	}
}

func testAbortedWrite(r *rig) {
	r.write("aborted/file", "old")
	failure := errors.New("the source failed")
	_, err := r.Files(r.id).Write(r.ctx, "aborted/file", io.MultiReader(bytes.NewReader(noise(2<<20)), iotest.ErrReader(failure)), 0)
	equal(r, "the error is the source's", errors.Is(err, failure), true)
	r.eventually("no temporary file is left", func() bool { return r.sh("ls -A aborted") == "file" })
	equal(r, "content", r.read("aborted/file"), "old")
}

func testResumedDownload(r *rig) {
	data := string(noise(1 << 20))
	r.write("resumed", data)
	flaky, proxy := r.behindProxy(300_000)
	equal(r, "the file is exact", string(must(flaky.Files(r.id).ReadFile(r.ctx, "resumed"))(r)) == data, true)
	equal(r, "connections broke", proxy.breaks.Load() >= 3, true)

	file := must(flaky.Files(r.id).Open(r.ctx, "resumed"))(r)
	defer file.Close()
	r.write("resumed", data+"changed")
	r.contains("a file that changed", fmt.Sprint(second(io.ReadAll(file))), "changed while")
}

// tree describes what a local directory holds.
func (r *rig) tree(dir string) string {
	r.Helper()
	var lines []string
	r.check(filepath.Walk(dir, func(path string, info os.FileInfo, err error) error {
		if err == nil && path != dir {
			content, _ := os.ReadFile(path)
			target, _ := os.Readlink(path)
			lines = append(lines, fmt.Sprintf("%s %v %x %s", path[len(dir):], info.Mode(), crc32.ChecksumIEEE(content), target))
		}
		return err
	}))
	return strings.Join(lines, "\n")
}

// project makes a local directory with every kind of thing that a copy keeps.
func (r *rig) project() string {
	dir := filepath.Join(r.TempDir(), "project")
	deep := filepath.Join(dir, strings.Repeat("deep/", 30))
	r.check(errors.Join(
		os.MkdirAll(deep, 0o755), os.Mkdir(dir+"/empty", 0o700), os.WriteFile(deep+"/naïve name", noise(100_000), 0o600),
		os.WriteFile(dir+"/run.sh", []byte("#!/bin/sh\n"), 0o755), os.Symlink("run.sh", dir+"/link"), os.Symlink("/nowhere", dir+"/dangling"),
	))
	return dir
}

func testDirectories(r *rig) {
	files, dir, out := r.Files(r.id), r.project(), r.TempDir()
	r.check(files.Upload(r.ctx, dir, "trees/first"))
	r.check(files.Upload(r.ctx, dir, "trees"))
	r.check(files.Upload(r.ctx, dir+"/.", "trees/first"))
	equal(r, "placed as by cp", r.sh("echo trees/*/run.sh; stat -c %U trees/project/empty"), "trees/first/run.sh trees/project/run.sh\nuser")
	r.sh("ln -s first trees/alias")
	for remote, local := range map[string]string{"trees/project": out, "trees/first/.": out + "/contents/", "trees/alias": out + "/renamed"} {
		r.check(files.Download(r.ctx, remote, local))
	}
	for _, name := range []string{"project", "contents", "renamed"} {
		equal(r, name, r.tree(filepath.Join(out, name)), r.tree(dir))
	}
}

func testPlantedLinks(r *rig) {
	files, outside, out := r.Files(r.id), r.TempDir(), r.TempDir()
	r.check(os.WriteFile(outside+"/precious", []byte("mine"), 0o600))
	before := r.tree(outside)
	r.sh(fmt.Sprintf("mkdir planted && cd planted && ln -s %s dir && ln -s %[1]s/precious file", outside))
	r.check(files.Download(r.ctx, "planted/.", out))
	r.sh("cd planted && rm dir file && mkdir dir && echo theirs | tee dir/precious file")
	for _, remote := range []string{"planted/.", "planted/dir"} {
		if files.Download(r.ctx, remote, out) == nil {
			r.Errorf("%s was copied through a link", remote)
		}
	}
	r.check(files.Download(r.ctx, "planted/file", out))
	equal(r, "the copy replaces the link", string(must(os.ReadFile(out+"/file"))(r)), "theirs\n")
	equal(r, "outside", r.tree(outside), before)
}

func testGzippedArchive(r *rig) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	r.check(archive.WriteHeader(&tar.Header{Name: "./sub/file", Mode: 0o644, Size: 4096}))
	r.check(errors.Join(second(archive.Write(noise(4096))), archive.Close(), zipper.Close()))
	for _, damaged := range []string{packed.String()[:2000], "not a tar"} {
		r.failsWith(v1.CodeInvalid, r.Files(r.id).WriteArchive(r.ctx, "unzipped", strings.NewReader(damaged)))
	}
	r.failsWith(v1.CodeFileNotFound, second(r.Files(r.id).Stat(r.ctx, "unzipped/sub/file")))
	resp, _ := r.raw("PUT", "/sandboxes/"+r.id+"/files/archive?path=unzipped", packed.String())
	equal(r, "status", resp.StatusCode, http.StatusNoContent)
	equal(r, "content", r.read("unzipped/sub/file"), string(noise(4096)))
}

func testWatch(r *rig) {
	r.sh("mkdir -p watched/sub")
	watcher := must(r.Files(r.id).Watch(r.ctx, "watched", true))(r)
	defer watcher.Close()
	r.sh("cd watched && echo x >sub/a && mv sub/a b && rm b")
	var seen string
	for !strings.Contains(seen, "remove") {
		event := must(watcher.Next())(r)
		seen += event.Type + " " + event.Name + ","
	}
	for _, want := range []string{"create sub/a,", "write sub/a,", "rename sub/a,", "create b,", "remove b,"} {
		r.contains("events", seen, want)
	}
	r.failsWith(v1.CodeFileNotFound, second(r.Files(r.id).Watch(r.ctx, "unwatched", false)))
}

func TestLargeFileThroughSmallSandbox(t *testing.T) {
	const size, allowedGrowthKiB = 2 << 30, 64 << 10
	r := newRig(t, harness.Start(t))
	// A rolling snapshot has buffers of its own, which are not the transfer's.
	r.create(v1.CreateSandboxRequest{Size: v1.Size{MemoryMiB: 512, DiskMiB: 4096}, Lifecycle: v1.LifecycleSettings{RollingSnapshots: new(false)}})
	peakKiB := func() int {
		status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", r.server.PID())))(r)
		return must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1])))(r)
	}
	before := peakKiB()
	sent, received := crc32.NewIEEE(), crc32.NewIEEE()
	content := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), sent)
	equal(r, "size", must(r.Files(r.id).Write(r.ctx, "large", content, 0))(r).Size, size)
	file := must(r.Files(r.id).Open(r.ctx, "large"))(r)
	defer file.Close()
	equal(r, "bytes read", must(io.Copy(received, file))(r), size)
	equal(r, "checksum", received.Sum32(), sent.Sum32())
	growth := peakKiB() - before
	t.Logf("the server's peak memory grew by %d KiB", growth)
	equal(r, "the server's memory is flat", growth < allowedGrowthKiB, true)
}
