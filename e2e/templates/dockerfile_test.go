//go:build e2e

package templates

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
	tt "github.com/brig-sandbox/brig/internal/template/tartest"
)

const everything = `ARG IMAGE=overridden
FROM $IMAGE AS tools
ARG GREETING=default
ARG UNSET
ENV A=1 B="two words"
ENV A=2 OLD=$A
WORKDIR /out
RUN echo "$GREETING ${UNSET-unset} $A $OLD $B" > greeting && ln greeting twin && chown app:staff greeting

FROM tools AS unused
RUN false

FROM tools
COPY --from=tools /out /kept/
COPY --chown=app --chmod=640 *.txt notes/ /docs/
COPY ["with space", "renamed"]
COPY overlay/ /
ADD bundle.tar /bundle
COPY <<EOT /inline
A is $A
EOT
RUN --mount=type=cache,target=/cache --mount=type=bind,source=a.txt,target=/bound \
    touch /cache/file && cp /bound /from-bind
RUN <<EOT
#!/bin/sh
rm -r /srv/opaque /srv/twin && mkdir /srv/opaque /run/daemon
sleep 1000 &
EOT
RUN test -d /run/daemon && test ! -e /cache && ! pidof sleep
USER app
WORKDIR /home/app
WORKDIR work
RUN ["touch", "mine"]
`

func TestDockerfileBehavesAsDockers(t *testing.T) {
	dir := writeFiles(t.TempDir(), map[string]string{
		"Dockerfile": everything, ".dockerignore": "secret*\r\nnotes/*\r\n!notes/kept\r\n",
		"a.txt": "a", "b.txt": "b", "secret.txt": "", "notes/kept": "", "notes/dropped": "", "with space": "spaced",
		"overlay/bin/added": "", "bundle.tar": string(tt.Tar(tt.File("inside", "").WithOwner(7, 8))),
	})
	s := harness.Shared(t)
	brig(t, s, "template", "build", "everything", dir, "--build-arg", "IMAGE="+busyboxRef, "--build-arg", "GREETING=hello")
	expect(t, run(t, s, "everything", `id -un; pwd; echo "$A ${GREETING-gone}"; cat /kept/greeting /inline /out/renamed /from-bind; echo
			stat -c '%n %u:%g %a %h' /kept/twin /docs/* /usr/bin/added /bundle/inside mine
			stat -c %U . /run/daemon; readlink /bin; ls -d /cache /bound /.brig-script /srv/twin /srv/opaque/* 2>/dev/null | wc -l`), `app
/home/app/work
2 gone
hello unset 2 1 two words
A is 2
spaceda
/kept/twin 1234:50 644 2
/docs/a.txt 1234:4321 640 1
/docs/b.txt 1234:4321 640 1
/docs/kept 1234:4321 640 1
/usr/bin/added 0:0 644 1
/bundle/inside 7:8 644 1
mine 1234:4321 644 1
app
root
usr/bin
0
`)
}

func TestARebuildRunsOnlyWhatChanged(t *testing.T) {
	s, dir := harness.Shared(t), t.TempDir()
	rebuild := func(input, last string, flags ...string) (ran string) {
		writeFiles(dir, map[string]string{"input": input, "Dockerfile": "FROM " + busyboxRef + `
RUN echo ran first && head -c 8 /dev/urandom > first
COPY input .
RUN echo ran second && cat first input > second
RUN echo ran third && cmp -n 8 first second && ` + last})
		for line := range strings.Lines(brig(t, s, append([]string{"template", "build", "cached", dir}, flags...)...).stderr) {
			if step, ok := strings.CutPrefix(line, "ran "); ok {
				ran += strings.TrimSpace(step) + " "
			}
		}
		return ran
	}
	expect(t, rebuild("1", "echo old > third"), "first second third ")
	expect(t, rebuild("1", "echo new > third"), "third ")
	expect(t, run(t, s, "cached", "cat input third"), "1new\n")

	check(os.Chtimes(filepath.Join(dir, "input"), time.Time{}, tt.ModTime))
	expect(t, brig(t, s, "template", "build", "another", dir, "-q").stdout[len("another"):], brig(t, s, "template", "build", "cached", dir).stdout[len("cached"):])
	expect(t, rebuild("1", "echo new > third"), "")
	expect(t, rebuild("2", "echo new > third"), "second third ")
	expect(t, rebuild("2", "echo new > third", "--no-cache"), "first second third ")
}

func TestDockerfilesAsPeopleSaveThem(t *testing.T) {
	s := harness.Shared(t)
	clean := "# syntax=docker/dockerfile:1\nFROM " + busyboxRef + "\nENV A=1 \\\n  B=2\nCOPY <<EOT /script\nline\nEOT\n"
	var utf16 strings.Builder
	for _, r := range "\ufeff" + clean {
		utf16.Write([]byte{byte(r), byte(r >> 8)})
	}
	digestOf := func(dockerfile string) string {
		return brig(t, s, "template", "build", "saved-as", writeFiles(t.TempDir(), map[string]string{"dockerfile": dockerfile})).stdout
	}
	want := digestOf(clean)
	for _, variant := range []string{
		strings.ReplaceAll(clean, "\n", "\r\n"), "\ufeff" + clean, utf16.String(), strings.TrimSpace(clean),
		strings.NewReplacer("FROM", "from", "ENV", "env", "COPY", "Copy").Replace(clean),
	} {
		expect(t, digestOf(variant), want)
	}
}

func TestFailuresNameTheLine(t *testing.T) {
	s := harness.Shared(t)
	brig(t, s, "template", "build", "busybox", "--image", busyboxRef)
	for instruction, want := range map[string]string{
		"RUNN true":                                    "invalid_argument: Dockerfile line 3: unknown instruction: RUNN",
		"RUN <<EOT\ntrue\nEOT ":                        "invalid_argument: Dockerfile line 3: the here-document never ends",
		"ONBUILD RUNN true":                            "invalid_argument: Dockerfile line 3: ONBUILD: unknown instruction: RUNN",
		"ADD ftp://example.test/a /":                   `invalid_argument: Dockerfile line 3: "ftp://example.test/a" is neither`,
		"ADD --checksum=md5:0 http://example.test/a /": `invalid_argument: Dockerfile line 3: "md5:0" is not a checksum`,
		"COPY --chmod=u+q a /":                         `invalid_argument: Dockerfile line 3: "u+q" is not a mode`,
		"RUN --mount=type=secret,id=key,required true": `secret_not_found: Dockerfile line 3: the build has no secret "key"`,
		"RUN --mount=type=ssh,required true":           "unsupported: Dockerfile line 3: RUN --mount=type=ssh",
		"FROM --platform=linux/s390x busybox":          `unsupported: Dockerfile line 3: the platform "linux/s390x"`,
		"COPY missing /":                               `file_not_found: Dockerfile line 3: "/missing" was not found`,
		"COPY --from=7 a /":                            "invalid_argument: Dockerfile line 3: --from=7 is not an earlier stage",
		"COPY --from=busybox /srv/* /file":             "invalid_argument: Dockerfile line 3: with several sources",
		"COPY --chown=nobody a /":                      `unknown_user: Dockerfile line 3: the image has no user "nobody"`,
		"RUN exit 3":                                   "invalid_argument: Dockerfile line 3: the command exited with status 3",
		"RUN mknod /disk b 8 0":                        `invalid_argument: Dockerfile line 3: "disk" is a device`,
		"USER nobody":                                  `unknown_user: the image has no user "nobody"`,
		strings.Repeat("ENV A=x$A$A$A$A\n", 50):        "too_large: Dockerfile line 12",
	} {
		if _, _, err := build(t, s, "failing", v1.BuildRequest{Dockerfile: "FROM busybox\n\n" + instruction}); !strings.HasPrefix(coded(err), want) {
			t.Errorf("%.40s: got %q, want %q", instruction, coded(err), want)
		}
	}
}

func TestASandboxIsBornListening(t *testing.T) {
	dir := writeFiles(t.TempDir(), map[string]string{"Dockerfile": "FROM " + busyboxRef + `
COPY Dockerfile .
RUN rm -r opaque Dockerfile && mkdir opaque /run/httpd && echo built > opaque/page
ENTRYPOINT ["sh", "-c", "sleep 0.3; exec httpd -f -p \"$0\""]
CMD ["8080"]
HEALTHCHECK CMD wget -q -O - 127.0.0.1:8080/original`})
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		brig(t, s, "template", "build", "server", dir)
		expect(t, run(t, s, "server", "wget -q -O - 127.0.0.1:8080/opaque/page; echo * opaque/* /run/h*"),
			"built\nmarked opaque original twin opaque/page /run/httpd\n")
	})
	_, _, err := build(t, harness.Shared(t), "failing", v1.BuildRequest{
		From: v1.BuildSource{Image: busyboxRef}, Credentials: login, StartCommand: "echo no port; exit 4", ReadyCommand: "false",
	})
	if got := coded(err); !strings.Contains(got, "code 4") || !strings.Contains(got, "no port") {
		t.Errorf("a start command that fails gave %q", got)
	}
}
