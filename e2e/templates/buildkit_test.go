//go:build e2e

package templates

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	oci "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
	tt "github.com/brig-sandbox/brig/internal/template/tartest"
)

// buildFiles builds a directory of files, whose Dockerfile starts from busybox, and returns the log.
func buildFiles(t *testing.T, s *harness.Server, name string, files map[string]string, flags ...string) string {
	t.Helper()
	return brig(t, s, append([]string{"template", "build", name, writeFiles(t.TempDir(), files), "--image", busyboxRef}, flags...)...).stderr
}

func xz(data []byte) string {
	cmd := exec.Command("xz")
	cmd.Stdin = bytes.NewReader(data)
	return string(must(cmd.Output()))
}

func TestPlatformsModesAndXZ(t *testing.T) {
	s, alias := harness.Shared(t), map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	buildFiles(t, s, "modes", map[string]string{"tree/dir/file": "", "bundle.txz": xz(tt.Tar(tt.File("inside", "unpacked"))), "plain.xz": xz([]byte("text")), "Dockerfile": `
FROM --platform=linux/` + alias + ` busybox AS first
FROM --platform=` + strings.ToUpper(runtime.GOARCH) + ` first
COPY --chmod=u=rwX,g=rX,o= tree /tree
COPY --chmod=+x,u+s tree/dir/file /program
ADD bundle.txz plain.xz /added/`})
	expect(t, run(t, s, "modes", "stat -c %a /tree/dir /tree/dir/file /program; ls /added; cat /added/inside"), "750\n640\n4755\ninside\nplain.xz\nunpacked")
}

func TestSecretsReachOnlyTheirStep(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		// The values are made of halves, so that no Dockerfile holds one.
		t.Setenv("TOKEN", "from-"+"variable")
		file := writeFiles(t.TempDir(), map[string]string{"key": "{\nfrom-file\n}\n"}) + "/key"
		must(s.Client().CreateSecret(t.Context(), v1.CreateSecretRequest{Name: "kept", Value: "from-store"}))
		dockerfile := `
RUN --mount=type=secret,id=key --mount=type=secret,id=absent --mount=type=secret,id=TOKEN,env=VALUE \
    --mount=type=cache,target=/cache --mount=type=secret,id=kept,target=/cache/deep/kept,uid=1234,mode=440 \
    cat /run/secrets/* /cache/deep/kept && echo " $VALUE" && stat -c '%n %u %a' /run/secrets/* /cache/deep/kept > /seen && \
    echo $VALUE | cat - /run/secrets/key /cache/deep/kept | wc -c >> /seen
RUN --mount=type=cache,target=/cache echo "${VALUE-unset}" $(find /cache /run/secrets -type f 2>/dev/null) >> /seen`
		log := buildFiles(t, s, "secretive", map[string]string{"Dockerfile": dockerfile}, "--secret", "id=key,src="+file, "--secret", "id=TOKEN", "--secret", "kept")
		expect(t, run(t, s, "secretive", "cat /seen; ls /run/secrets /cache 2>/dev/null || echo none"), "/run/secrets/key 0 400\n/cache/deep/kept 1234 440\n38\nunset\nnone\n")
		if !strings.Contains(log, "{\n***\n}\n*** ***\n") {
			t.Errorf("the log does not mask the secrets:\n%s", log)
		}
		check(filepath.WalkDir(s.DataDir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.Name() == "runtimes" || entry.Name() == "roots" {
				return fs.SkipDir
			}
			if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Size() < 64<<20 {
				content, _ := os.ReadFile(path)
				for _, value := range []string{"from-variable", "from-file", "from-store"} {
					if bytes.Contains(content, []byte(value)) {
						t.Errorf("%s holds %s", path, value)
					}
				}
			}
			return nil
		}))

		must(s.Client().UpdateSecret(t.Context(), "kept", v1.UpdateSecretRequest{Hosts: []string{"a.test"}}))
		_, _, err := build(t, s, "secretive", v1.BuildRequest{Dockerfile: "RUN true", Secrets: []v1.BuildSecret{{ID: "a", Stored: "kept"}}})
		if v1.CodeOf(err) != v1.CodeForbidden {
			t.Errorf("a secret that is bound to a host: %v", err)
		}
	})
}

func TestACacheMountIsKeptForTheTeam(t *testing.T) {
	s := harness.Shared(t)
	brig(t, s, "template", "build", "busybox", "--image", busyboxRef)
	runs := 0
	step := func(line string, flags ...string) string {
		runs++
		dockerfile := fmt.Sprintf("FROM busybox\nRUN --mount=type=cache,id=lines,target=/srv/opaque echo $(cat /srv/opaque/*) >/seen; : %d; %s", runs, line)
		if _, _, err := build(t, s, "caching", v1.BuildRequest{Dockerfile: dockerfile, NoCache: len(flags) > 0}); err != nil {
			return coded(err)
		}
		return run(t, s, "caching", "cat /seen; ls /srv/opaque")
	}
	expect(t, step("echo first >/srv/opaque/a\nRUN --mount=type=cache,id=lines,target=/other cat /other/* >>/seen"), "\nfirst\nshown\n")
	expect(t, step("echo failed >/srv/opaque/b; false"), "invalid_argument: Dockerfile line 2: the command exited with status 1")
	expect(t, step("true"), "first failed\nshown\n")

	brig(t, s, "team", "create", "others")
	others := *s
	others.Key = strings.TrimSpace(brig(t, s, "key", "create", "--team", "others", "--name", "ci").stdout)
	buildFiles(t, &others, "caching", map[string]string{"Dockerfile": "RUN --mount=type=cache,id=lines,target=/cache test ! -e /cache/a"})
	expect(t, step("true", "--no-cache"), "\nshown\n")
}

func TestONBUILD(t *testing.T) {
	s := harness.Shared(t)
	push(registry+"/onbuild", must(mutate.Config(busybox(), oci.Config{Env: []string{"PATH=/bin"}, OnBuild: []string{"COPY *.txt /app/", "RUN echo image >>/ran"}})))
	brig(t, s, "template", "build", "parent", writeFiles(t.TempDir(), map[string]string{"a.txt": "", "Dockerfile": "FROM " + registry + `/onbuild AS first
ONBUILD RUN echo stage >>/ran
FROM first
ONBUILD ARG WORD=default
ONBUILD RUN <<END
echo template $WORD >>/ran
END`}))
	brig(t, s, "template", "build", "child", writeFiles(t.TempDir(), map[string]string{"Dockerfile": "FROM parent"}), "--build-arg", "WORD=given")
	brig(t, s, "template", "build", "grandchild", writeFiles(t.TempDir(), map[string]string{"Dockerfile": "FROM child"}))
	expect(t, run(t, s, "grandchild", "cat /ran; ls /app"), "image\nstage\ntemplate given\na.txt\n")
}

func TestAFailingHEALTHCHECKStillBuilds(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		for name, instructions := range map[string]string{
			"nothing-starts": "HEALTHCHECK --interval=1h CMD echo no $((6 * 7)) here; false",
			"never-ready":    "CMD sleep 600\nHEALTHCHECK --interval=200ms --retries=2 CMD echo no $((6 * 7)) here; false",
			"start-fails":    "CMD echo no $((6 * 7)) here; exit 3\nHEALTHCHECK CMD false",
		} {
			log := buildFiles(t, s, name, map[string]string{"Dockerfile": instructions})
			if !strings.Contains(log, "no 42 here") || !strings.Contains(log, "without its HEALTHCHECK") {
				t.Errorf("%s: the log is\n%s", name, log)
			}
		}
		expect(t, run(t, s, "never-ready", "until pidof sleep >/dev/null; do usleep 10000; done; echo started"), "started\n")
	})
}

func TestADDFetchesUnderTheBuildsPolicy(t *testing.T) {
	s, root := harness.Shared(t), t.TempDir()
	writeFiles(root, map[string]string{"work/sub/file": "first", "www/file.tar": string(tt.Tar(tt.File("inside", ""))), "www/page": "served"})
	history := exec.Command("sh", "-ec", `git="git -c user.name=a -c user.email=a@site.test"; git init -q; git add .; $git commit -qm first; git tag v1
		git rev-parse HEAD; printf second >sub/file; $git commit -qam second; git clone -q --bare . ../www/repo.git; git -C ../www/repo.git update-server-info`)
	history.Dir = root + "/work"
	commit := strings.TrimSpace(string(must(history.Output())))
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir(root+"/www")))
	mux.Handle("/smart/", &cgi.Handler{
		Path: must(exec.LookPath("git")), Args: []string{"http-backend"}, Root: "/smart", Env: []string{"GIT_PROJECT_ROOT=" + root + "/www", "GIT_HTTP_EXPORT_ALL=1"},
	})
	web, sum := serveWeb(t, mux), fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("served")))

	dockerfile := strings.NewReplacer("WEB", web, "SUM", sum, "COMMIT", commit).Replace(`ADD --checksum=SUM WEB/page?a=[1] WEB/page /got/
ADD WEB/file.tar /got/
ADD --unpack=true --chown=app WEB/file.tar /got/
ADD WEB/repo.git /git/plain
ADD --keep-git-dir --checksum=COMMIT WEB/smart/repo.git#v1 /git/tagged
ADD WEB/smart/repo.git#COMMIT:sub /git/part
RUN --network=none wget -q -O- WEB/page > /offline || echo refused > /offline
RUN --network=host wget -q -O- WEB/page > /online`)
	buildFiles(t, s, "added", map[string]string{"Dockerfile": dockerfile}, "--allow", webAddress)
	expect(t, run(t, s, "added", "stat -c '%n %u %a' /got/*; cd /git; ls -d */.git; cat plain/sub/file tagged/sub/file part/file /online /offline; ls tagged/.git/refs/tags"),
		"/got/file.tar 0 600\n/got/inside 1234 644\n/got/page 0 600\ntagged/.git\nsecondfirstfirstservedrefused\nv1\n")

	writeFiles(root, map[string]string{"www/page": "changed"})
	open := v1.Egress{Rules: []v1.Rule{{Action: v1.Allow, Hosts: []string{webAddress}}}}
	for want, request := range map[string]v1.BuildRequest{
		"403":                    {Dockerfile: "ADD " + web + "/page /", Egress: v1.Egress{Default: v1.Deny}},
		"404":                    {Dockerfile: "ADD " + web + "/absent /", Egress: open},
		"The file's checksum is": {Dockerfile: "ADD --checksum=" + sum + " " + web + "/page?again /", Egress: open},
		"The commit is":          {Dockerfile: "ADD --checksum=" + commit + " " + web + "/smart/repo.git /", Egress: open},
	} {
		if _, log, err := build(t, s, "failing", request); !strings.Contains(coded(err), "line 1: fetching") || !strings.Contains(log, want) {
			t.Errorf("%s: %v, with the log\n%s", request.Dockerfile, err, log)
		}
	}
}
