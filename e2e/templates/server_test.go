//go:build e2e

package templates

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
	tt "github.com/brig-sandbox/brig/internal/template/tartest"
)

// webAddress is one more address of the tests' own loopback, which the server lets policies open.
const webAddress = "10.99.0.1"

// serveWeb returns the URL of a server at webAddress.
func serveWeb(t *testing.T, handler http.Handler) string {
	check(netlink.AddrReplace(must(netlink.LinkByName("lo")), must(netlink.ParseAddr(webAddress+"/32"))))
	web := httptest.NewUnstartedServer(handler)
	web.Listener.Close()
	web.Listener = must(net.Listen("tcp", webAddress+":0"))
	web.Start()
	t.Cleanup(web.Close)
	return web.URL
}

func TestStepsRunUnderTheBuildsPolicy(t *testing.T) {
	s := harness.Shared(t)
	web := serveWeb(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "served") }))
	dir := writeFiles(t.TempDir(), map[string]string{"Dockerfile": "RUN wget -q -O page " + web + " || echo refused > page"})
	for flag, want := range map[string]string{"--allow": "served", "--deny": "refused\n"} {
		brig(t, s, "template", "build", "fetched", dir, "--image", busyboxRef, "--no-cache", flag, webAddress)
		expect(t, run(t, s, "fetched", "cat page"), want)
	}
}

func TestAPoolFollowsItsTag(t *testing.T) {
	s := harness.Start(t, serverFlags...)
	awaitReady := func(digestRef string, want int) {
		t.Helper()
		var pools []v1.NodePool
		for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			ready := 0
			pools = must(s.Client().Nodes(t.Context()))[0].Pools
			for _, pool := range pools {
				if strings.HasSuffix(digestRef, pool.Image) && pool.MemoryMiB == 256 {
					ready = pool.Ready
				}
			}
			if ready == want {
				return
			}
		}
		t.Fatalf("want %d of %s ready, got %+v", want, digestRef, pools)
	}
	old := version(t, s, "pooled", "old")
	brig(t, s, "template", "pool", "pooled", "--memory", "256M", "--min", "2", "--max", "3")
	awaitReady(old, 2)

	current := version(t, s, "pooled", "new")
	awaitReady(old, 0)
	s.Restart()
	awaitReady(current, 2)
	brig(t, s, "template", "pool", "pooled", "--memory", "256M", "--reset")
	awaitReady(current, 0)

	if _, err := s.Client().SetPools(t.Context(), "pooled", []v1.WarmPool{{Min: 2, Max: 1}}); v1.CodeOf(err) != v1.CodeInvalid {
		t.Errorf("a pool whose min is over its max: %v", err)
	}
}

// Neither Debian's image nor its mirror can be reached from here, so scripts stand in for Debian's programs.
func TestBaseFromAnImageOnAHostThatCannotBootstrap(t *testing.T) {
	script := func(name, body string) tt.Entry { return tt.File("usr/bin/"+name, "#!/bin/sh\n"+body).WithMode(0o755) }
	push(registry+"/debian", withLayer(busybox(), tt.Dir("etc/dpkg/dpkg.cfg.d"), script("apt-get", `echo "$@" >> /apt-get.log`),
		script("localedef", ""), script("useradd", "echo user:x:1000:1000::/home/user:/bin/sh >> /etc/passwd; mkdir /home/user")))
	public := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: registry})
		r.Out.SetBasicAuth(registryUser, registryPassword)
	}})
	defer public.Close()

	s := harness.Prepare(t, "")
	for _, record := range must(filepath.Glob(filepath.Join(s.DataDir, "layers", "system-*"))) {
		check(os.Remove(record))
	}
	setup := s.CLI("setup", "--runtime", "gvisor", "--debian-image", fmt.Sprint(public.Listener.Addr(), "/debian"))
	setup.Env = append(setup.Env, "PATH=/nowhere", "BRIG_SERVER_ALLOW_PRIVATE=127.0.0.1/32")
	if out, err := setup.CombinedOutput(); err != nil || !strings.Contains(string(out), "can't bootstrap Debian") {
		t.Fatalf("%v\n%s", err, out)
	}
	s.Restart()
	expect(t, run(t, s, "base", `id -un; grep -c 'install.* python3 ' /apt-get.log; stat -c %a /code`), "user\n1\n777\n")
}

// No mirror can be reached from here, so a script that prints a tar stands in for mmdebstrap.
func TestBaseOfAnEarlierReleaseIsKeptUntilItIsUpdated(t *testing.T) {
	s, tools := harness.Prepare(t, ""), t.TempDir()
	s.AgeBase(t)
	s.Env = []string{"PATH=" + tools + ":" + os.Getenv("PATH")}
	install := func(script string) { check(os.WriteFile(tools+"/mmdebstrap", []byte("#!/bin/sh\n"+script), 0o755)) }
	install("exit 1")
	s.Restart()
	running, paused := s.Create(t, v1.CreateSandboxRequest{}), s.Create(t, v1.CreateSandboxRequest{})
	paused.Run(t, "echo kept >/dev/shm/note")
	brig(t, s, "pause", paused.ID)
	for _, script := range []string{"exit 1", "echo this is no tar"} {
		install(script)
		if out, err := s.CLI("template", "update", "base").CombinedOutput(); err == nil || !strings.Contains(string(out), "stays as it was") {
			t.Errorf("%s: %v\n%s", script, err, out)
		}
	}
	s.Restart()

	system := tt.Tar(
		tt.File("bin/sh", string(must(os.ReadFile(must(exec.LookPath("busybox")))))).WithMode(0o755), tt.Symlink("bin/cat", "sh"),
		tt.File("etc/passwd", "user:x:1000:1000::/:/bin/sh\n"), tt.File("updated", "yes"),
	)
	check(os.WriteFile(tools+"/new.tar", system, 0o644))
	install("cat " + tools + "/new.tar")
	brig(t, s, "template", "update", "base")
	for range 2 {
		expect(t, run(t, s, "base", "cat /updated"), "yes")
		brig(t, s, "template", "prune")
		s.Restart()
	}
	running.Expect(t, "test -e /updated || python3 -c 'print(6 * 7)'", "42")
	paused.Expect(t, "cat /dev/shm/note", "kept")
}
