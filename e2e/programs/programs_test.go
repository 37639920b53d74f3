//go:build e2e

// Package programs runs the tools that coding agents use, in real sandboxes.
package programs

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "--pool-size", "0") }

func TestKernelInterfaces(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		sb := s.Create(t, v1.CreateSandboxRequest{})
		for name, c := range map[string]struct{ script, want string }{
			"a user namespace mounts /proc": {`unshare -Urpf --mount-proc sh -c 'echo $(id -u) /proc/[0-9]*'`, "0 /proc/1"},
			"du stays on one file system": {
				`mkdir sized; head -c 1M /dev/urandom >sized/new; sudo touch /usr/lib/os-release
				for dir in sized /usr/share/zoneinfo/Etc /usr/lib/apt; do test $(du -sx $dir | cut -f1) = $(du -s $dir | cut -f1); done
				stat -c %d / /usr/bin/du /usr/lib/os-release sized/new | uniq | wc -l`, "1",
			},
			"no two files have one inode": {`mkdir many; touch many/{1..300}; find many /etc -xdev -links 1 -printf '%i\n' 2>/dev/null | sort | uniq -d | wc -l || true`, "0"},
			"setarch -R": {
				`layout() { "$@" grep -E 'stack|/grep|libc' /proc/self/maps | cut -d- -f1 | md5sum; }
				test "$(layout setarch -R)" = "$(layout setarch -R)" && test "$(layout env)" != "$(layout env)" && echo fixed`, "fixed",
			},
			"vmstat": {`vmstat | awk 'NR == 3 { print ($4 > 0) }'`, "1"},
			"tmux names its pane": {
				`tmux new-session -d -s work sh; tmux send-keys -t work 'sleep 600' Enter
				for _ in {1..600}; do name=$(tmux display -pt work '#{pane_current_command}'); test $name = sleep && break; sleep .1; done; echo $name`, "sleep",
			},
			"base's tools": {`mkdir from; echo needle | zstd -q >from/a.zst; rsync -ax from/ to; rg -z needle to`, "to/a.zst:needle"},
		} {
			t.Run(name, func(t *testing.T) { sb.Expect(t, c.script, c.want) })
		}
	})
}

func TestAServerOnAnyAddressIsReached(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, s *harness.Server) {
		sb := s.Create(t, v1.CreateSandboxRequest{Network: v1.Network{Ingress: v1.Ingress{Public: true}}})
		for port, host := range map[int]string{8001: "$(hostname)", 8002: "127.3.2.1"} {
			sb.Run(t, fmt.Sprintf(`perl -MIO::Socket::INET -e '
				$server = IO::Socket::INET->new(LocalAddr => "$ARGV[0]:%d", Listen => 5) or die; fork and exit; close STDOUT; close STDERR;
				while ($c = $server->accept) { 1 while <$c> =~ /\S/; print $c "HTTP/1.0 200 OK\r\n\r\n", $c->sockhost; close $c }' %s`, port, host))
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL, nil)
			request.Host = fmt.Sprintf("%d-%s.localhost", port, sb.ID)
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			body, _ := io.ReadAll(response.Body)
			response.Body.Close()
			if want := strings.Replace(host, "$(hostname)", "127.0.1.1", 1); string(body) != want {
				t.Errorf("the server on %s: %s", host, body)
			}
		}
	})
}
