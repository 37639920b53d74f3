//go:build host

package host

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/brig-sandbox/brig/internal/lib/hostfs"
	"github.com/brig-sandbox/brig/internal/network/egress/policy"
	"github.com/brig-sandbox/brig/internal/testenv"
)

const (
	// guestProxy is where the machine finds the test's proxy, which is all that it can reach.
	guestProxy = "10.0.2.100:3128"
	// waitLimit bounds a wait on the machine. The longest is the making of base.
	waitLimit = 2 * time.Hour
	// kernelArgs turn off random addresses. The emulator translates a program again at each new one, and on arm64
	// a kernel at a random address isolates its page tables, which empties the emulator's TLB at every system call.
	kernelArgs = "root=/dev/nvme0n1 rootwait console=ttyS0 console=ttyAMA0 net.ifnames=0 no_timer_check mitigations=off clearcpuid=cx16 norandmaps nokaslr"
)

// machine is an emulated host, and its user's SSH connection.
type machine struct {
	address, console string
	login            *ssh.ClientConfig
	client           *ssh.Client
	exited           chan struct{}
}

// boot starts a machine from an image, which it does not change. With nested, its CPU gives it a KVM of its own.
func boot(t *testing.T, image, arch string, nested bool) *machine {
	t.Helper()
	work, err := os.MkdirTemp(testenv.Cache(), "host-")
	must(t, err)
	t.Cleanup(func() { must(t, hostfs.RemoveAll(work)) })
	key, err := ssh.ParsePrivateKey([]byte(read(t, filepath.Join(image, "key"))))
	must(t, err)
	m := &machine{address: freeAddress(t), console: filepath.Join(work, "console"), exited: make(chan struct{})}
	m.login = &ssh.ClientConfig{User: "user", Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.InsecureIgnoreHostKey()}

	args := emulator(image, arch)
	if nested {
		cpu := slices.Index(args, "-cpu") + 1
		args[cpu] = strings.Replace(args[cpu], "svm=off", "svm=on", 1)
	}
	proxyHost, proxyPort, _ := net.SplitHostPort(mirrorProxy(t))
	args = append(args, "-snapshot", "-serial", "file:"+m.console, "-append", kernelArgs,
		"-device", "virtio-net-pci,netdev=net,romfile=",
		"-netdev", fmt.Sprintf("user,id=net,restrict=on,ipv6=off,hostfwd=tcp:%s-:22,guestfwd=tcp:%s-cmd:busybox nc %s %s", m.address, guestProxy, proxyHost, proxyPort))
	qemu := exec.CommandContext(t.Context(), args[0], args[1:]...)
	qemu.Env, qemu.Stderr = append(os.Environ(), "TMPDIR="+work), t.Output()
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	qemu.WaitDelay = time.Second
	must(t, qemu.Start())
	go func() {
		_ = qemu.Wait() // The test's end kills it.
		close(m.exited)
	}()
	t.Cleanup(func() { <-m.exited })
	t.Logf("To look around: ssh -i %s/key -p %s user@127.0.0.1. The console is in %s", image, m.address[len("127.0.0.1:"):], m.console)
	m.connect(t)
	return m
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// mirrorProxy returns the address of a proxy that passes downloads from the hosts of the set @apt, and nothing else.
func mirrorProxy(t *testing.T) string {
	forward := &httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet || !slices.Contains(policy.Set("apt"), r.URL.Host) {
			http.Error(w, "only Debian's packages are to be had here", http.StatusForbidden)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	return proxy.Listener.Addr().String()
}

// await calls try until it succeeds.
func (m *machine) await(t *testing.T, try func() error) {
	t.Helper()
	for limit := time.After(waitLimit); ; {
		err := try()
		if err == nil {
			return
		}
		select {
		case <-m.exited:
			t.Fatalf("the emulator exited: %v", err)
		case <-limit:
			t.Fatal(err)
		case <-time.After(5 * time.Second):
		}
	}
}

// connect logs in, and waits for the boot to end.
func (m *machine) connect(t *testing.T) {
	t.Helper()
	m.await(t, func() error {
		conn, err := net.Dial("tcp", m.address)
		if err != nil {
			return err
		}
		// The emulator accepts a connection whether or not the machine does.
		defer time.AfterFunc(30*time.Second, func() { conn.Close() }).Stop()
		link, channels, requests, err := ssh.NewClientConn(conn, m.address, m.login)
		if err == nil {
			m.client = ssh.NewClient(link, channels, requests)
		}
		return err
	})
	go keepAwake(m.client)
	m.sh(t, "systemctl is-system-running --wait || true")
}

// keepAwake sends a packet each second while the connection lasts: an emulated CPU may halt with its timer's interrupt pending.
func keepAwake(client *ssh.Client) {
	for range time.Tick(time.Second) {
		if _, _, err := client.SendRequest("keepalive@openssh.com", false, nil); err != nil {
			return
		}
	}
}

// try runs a script as the user, and returns its standard output.
func (m *machine) try(script string, input io.Reader) (string, error) {
	session, err := m.client.NewSession()
	if err != nil {
		return "", err
	}
	defer session.Close()
	var complaints bytes.Buffer
	session.Stdin, session.Stderr = input, &complaints
	output, err := session.Output("set -eo pipefail\n" + script)
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", script, err, output, &complaints)
	}
	return strings.TrimSpace(string(output)), err
}

// sh is try for a script that must succeed.
func (m *machine) sh(t *testing.T, script string) string {
	t.Helper()
	output, err := m.try(script, nil)
	must(t, err)
	return output
}

// upload copies a file to a path below the user's home.
func (m *machine) upload(t *testing.T, from, to string) {
	t.Helper()
	f, err := os.Open(from)
	must(t, err)
	defer f.Close()
	_, err = m.try("install -D /dev/stdin "+to, f)
	must(t, err)
}

// reboot returns once the machine is up again, with what its console showed meanwhile.
func (m *machine) reboot(t *testing.T) (console string) {
	t.Helper()
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before, shown := m.sh(t, bootID), len(read(t, m.console))
	_, _ = m.try("sudo systemctl reboot", nil) // The connection may end before the answer.
	m.client.Close()
	m.await(t, func() error {
		if console = read(t, m.console)[shown:]; !strings.Contains(console, "reboot: Restarting system") {
			return fmt.Errorf("the machine has not gone down:\n%s", console)
		}
		return nil
	})
	m.connect(t)
	if m.sh(t, bootID) == before {
		t.Fatal("the machine did not boot again")
	}
	return console
}
