package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

// With no server running, the `brig run`s of one data directory share a
// temporary one, which stops when the last of them has gone. They agree through
// the file run.lock, which holds the server's address. Its first bytes are
// locks, so the kernel releases what a killed process held.
const (
	// lockUsers is shared by the runs. The server takes it for itself, to stop.
	lockUsers = iota
	// lockStart is held by the one run that may start the server.
	lockStart
	// lockServer is held for the server's whole life.
	lockServer
)

const (
	temporaryServer = "serve-while-used"
	// inheritedLock is the descriptor of run.lock in the temporary server.
	inheritedLock = 3
	pollInterval  = 10 * time.Millisecond
	// quietStart is how long a server may take to start before its log is shown.
	quietStart  = 2 * time.Second
	stopTimeout = 30 * time.Second
)

func setLock(fd uintptr, which int64, kind int16) error {
	for {
		if err := unix.FcntlFlock(fd, unix.F_OFD_SETLKW, &unix.Flock_t{Type: kind, Start: which, Len: 1}); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// heldAs returns the kind of lock that others hold, or F_UNLCK.
func heldAs(locks *os.File, which int64) int16 {
	probe := unix.Flock_t{Type: unix.F_WRLCK, Start: which, Len: 1}
	if unix.FcntlFlock(locks.Fd(), unix.F_OFD_GETLK, &probe) != nil {
		return unix.F_UNLCK
	}
	return probe.Type
}

func platformCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:    temporaryServer + " ADDRESS",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			unix.CloseOnExec(inheritedLock)
			ctx, stop := context.WithCancelCause(cmd.Context())
			defer stop(nil)
			go func() { stop(setLock(inheritedLock, lockUsers, unix.F_WRLCK)) }()
			cmd.Root().SetArgs([]string{"serve", "--pool-size", "0", "--listen", args[0], "--data-dir", dataDir()})
			return cmd.Root().ExecuteContext(ctx)
		},
	}}
}

// connectOrServe returns a client of the server or, if that should be on this
// host and is not running, of a temporary one. The caller must call leave.
func connectOrServe(cmd *cobra.Command) (c *client.Client, leave func(), err error) {
	if !missingLocally(serverURL(cmd)) {
		c, err = Client(cmd)
		return c, func() {}, err
	}
	if os.Geteuid() != 0 {
		return nil, nil, &v1.Error{
			Code: v1.CodeUnavailable, Message: "no server is running at " + serverURL(cmd) + ", and starting one takes root",
			Hint: "Run this with sudo, or start a server with `sudo brig serve`.",
		}
	}
	if err := os.MkdirAll(dataDir(), 0o700); err != nil {
		return nil, nil, err
	}
	locks, err := openLocks()
	if err != nil {
		return nil, nil, err
	}
	leave = func() { leaveServer(locks) }
	if c, err = joinServer(cmd, locks); err != nil {
		leave()
	}
	return c, leave, err
}

func missingLocally(server string) bool {
	c, err := client.New(server, "")
	if err != nil {
		return false
	}
	address, err := url.Parse(c.URL())
	if err != nil || !isLoopback(address) {
		return false
	}
	conn, err := net.DialTimeout("tcp", net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), address.Scheme)), time.Second)
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

func openLocks() (*os.File, error) {
	return os.OpenFile(filepath.Join(dataDir(), "run.lock"), os.O_RDWR|os.O_CREATE, 0o600)
}

func serverLog() string { return filepath.Join(dataDir(), "run.log") }

func joinServer(cmd *cobra.Command, locks *os.File) (*client.Client, error) {
	if err := setLock(locks.Fd(), lockUsers, unix.F_RDLCK); err != nil {
		return nil, err
	}
	if err := setLock(locks.Fd(), lockStart, unix.F_WRLCK); err != nil {
		return nil, err
	}
	if heldAs(locks, lockServer) == unix.F_UNLCK {
		if err := startServer(); err != nil {
			return nil, fmt.Errorf("starting a server: %w", err)
		}
	}
	address, err := io.ReadAll(locks)
	if err := errors.Join(err, setLock(locks.Fd(), lockStart, unix.F_UNLCK)); err != nil {
		return nil, err
	}
	if err := awaitServer(cmd, locks, string(address)); err != nil {
		return nil, err
	}
	key, err := findKey()
	if err != nil {
		return nil, err
	}
	return client.New(string(address), key)
}

// startServer starts the temporary server on a port of its own, so that no
// other client comes to depend on it.
func startServer() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	address := listener.Addr().String()
	listener.Close()
	locks, err := openLocks()
	if err != nil {
		return err
	}
	defer locks.Close()
	log, err := os.OpenFile(serverLog(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.WriteFile(locks.Name(), []byte(address), 0o600); err != nil {
		return err
	}
	if err := setLock(locks.Fd(), lockServer, unix.F_WRLCK); err != nil {
		return err
	}
	server := exec.Command(self, temporaryServer, address)
	server.Stdout, server.Stderr, server.ExtraFiles = log, log, []*os.File{locks}
	server.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := server.Start(); err != nil {
		return err
	}
	go func() { _ = server.Wait() }()
	return nil
}

// awaitServer waits until the server is ready, and shows its log if it is slow or fails.
func awaitServer(cmd *cobra.Command, locks *os.File, address string) error {
	log, err := os.Open(serverLog())
	if err != nil {
		return err
	}
	defer log.Close()
	began := time.Now()
	for !ready(cmd.Context(), address) {
		stopped := heldAs(locks, lockServer) == unix.F_UNLCK
		if stopped || time.Since(began) > quietStart {
			_, _ = io.Copy(cmd.ErrOrStderr(), log)
		}
		if stopped {
			return errors.New("no server was running, and the one started for this command failed")
		}
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		time.Sleep(pollInterval)
	}
	return nil
}

// ready reports whether the server at address answers. If it can't create a sandbox, the create will say why.
func ready(ctx context.Context, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/healthz", nil)
	if err != nil {
		return false
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// leaveServer gives up this run's share. The last to leave waits until the data directory is free again.
func leaveServer(locks *os.File) {
	defer locks.Close()
	if setLock(locks.Fd(), lockUsers, unix.F_UNLCK) != nil {
		return
	}
	deadline := time.Now().Add(stopTimeout)
	for time.Now().Before(deadline) {
		if heldAs(locks, lockServer) == unix.F_UNLCK || heldAs(locks, lockUsers) == unix.F_RDLCK {
			return
		}
		time.Sleep(pollInterval)
	}
}
