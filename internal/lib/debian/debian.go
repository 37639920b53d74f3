// Package debian runs mmdebstrap, whatever the host's mounts, keys and proxy are.
package debian

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/lib/upstream"
)

// Suite is the release that the built-in templates and the guest kernel come from.
const Suite = "trixie"

const (
	// hostKeyring may have keys that are newer than brig, or that sign the operator's mirror.
	hostKeyring  = "/usr/share/keyrings/debian-archive-keyring.gpg"
	probeTimeout = 30 * time.Second
	// stopTimeout is how long an interrupted mmdebstrap may take to clean up.
	stopTimeout = time.Minute
)

// keys are the public keys that Debian signs [Suite] with, which an older host lacks.
//
//go:embed keys/*.asc
var keys embed.FS

// Archive says where packages come from. The zero value is mmdebstrap's default.
type Archive struct {
	// Mirror is a URL, or anything else that mmdebstrap takes for one.
	Mirror string
	// SecurityMirror has the security suite. It defaults to Mirror with "-security" added, if that has it.
	SecurityMirror string
	Route          upstream.Route
}

// Job is one run of mmdebstrap.
type Job struct {
	// Options come before the suite, and Target after it.
	Options []string
	Target  string
	Env     []string
	// TempDir gets the job's temporary files: the system's own may be small, or mounted noexec.
	TempDir string
	// Output gets a target of "-". Log gets the progress.
	Output, Log io.Writer
}

// Bootstrap runs job against the archive.
func (a Archive) Bootstrap(ctx context.Context, job Job) error {
	keyDir := filepath.Join(job.TempDir, "keys")
	defer hostfs.RemoveAll(keyDir)
	if err := writeKeys(keyDir); err != nil {
		return fmt.Errorf("write Debian's keys: %w", err)
	}
	// The check would need gpg, and would write a path of the host's into the system.
	options := []string{"--keyring=" + keyDir, "--skip=check/signed-by"}
	cmd := hostcmd.Command(ctx, "mmdebstrap", slices.Concat(options, job.Options, []string{Suite, job.Target}, a.sources(ctx, job.Log))...)
	cmd.Env = slices.Concat(os.Environ(), a.Route.Environ(ctx, a.hosts()...), job.Env, []string{"TMPDIR=" + job.TempDir})
	cmd.Stdout, cmd.Stderr = job.Output, job.Log
	// All of its processes are stopped as Ctrl-C would stop them, which lets it clean up.
	cmd.SysProcAttr.Setpgid = true
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }
	cmd.WaitDelay = stopTimeout
	if err := cmd.Run(); err != nil {
		return errors.Join(fmt.Errorf("mmdebstrap: %w", err), context.Cause(ctx))
	}
	return nil
}

// writeKeys fills dir with all that apt is to trust: brig's keys, and those that the host has.
func writeKeys(dir string) error {
	own, err := fs.Sub(keys, "keys")
	if err != nil {
		return err
	}
	if err := os.CopyFS(dir, own); err != nil {
		return err
	}
	hostKeys, _ := filepath.Glob("/etc/apt/trusted.gpg.d/*") // The pattern is valid.
	for _, path := range append(hostKeys, hostKeyring) {
		key, err := os.ReadFile(path)
		if err != nil {
			continue // The host need have none.
		}
		if err := os.WriteFile(filepath.Join(dir, "host-"+filepath.Base(path)), key, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// sources returns mmdebstrap's mirror arguments. Given only a URL, it would leave out the suites that have the fixes.
func (a Archive) sources(ctx context.Context, log io.Writer) []string {
	if a.Mirror == "" {
		return nil
	}
	sources := []string{a.Mirror}
	add := func(mirror, suite string) { sources = append(sources, fmt.Sprintf("deb %s %s main", mirror, suite)) }
	mirror := strings.TrimRight(a.Mirror, "/")
	if a.has(ctx, mirror, Suite+"-updates") {
		add(mirror, Suite+"-updates")
	}
	const security = Suite + "-security"
	switch {
	case a.SecurityMirror != "":
		add(a.SecurityMirror, security)
	case a.has(ctx, mirror+"-security", security):
		add(mirror+"-security", security)
	default:
		fmt.Fprintln(log, "Warning: Debian's security fixes are not beside the mirror. Name their mirror with --debian-security-mirror.")
	}
	return sources
}

// has reports whether an HTTP mirror serves suite.
func (a Archive) has(ctx context.Context, mirror, suite string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, mirror+"/dists/"+suite+"/InRelease", nil)
	if err != nil {
		return false
	}
	response, err := a.Route.Client().Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func (a Archive) hosts() (hosts []string) {
	for _, mirror := range []string{a.Mirror, a.SecurityMirror} {
		if u, err := url.Parse(mirror); err == nil && u.Host != "" {
			hosts = append(hosts, u.Hostname())
		}
	}
	return hosts
}
