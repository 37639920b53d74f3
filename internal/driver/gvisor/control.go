package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/brig-sandbox/brig/internal/driver"
)

// maxReply bounds what is read from a sentry, which a guest may have taken over.
const maxReply = 1 << 20

// errRefused marks an answer from the sentry, as opposed to a broken connection.
var errRefused = errors.New("the sentry refused")

// withControlPath calls f with a path to the control socket in dir that is
// short enough for a socket address, however long dir is.
func withControlPath(dir string, f func(path string) error) error {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", dir, err)
	}
	defer unix.Close(fd)
	return f(fmt.Sprintf("/proc/self/fd/%d/%s", fd, controlSocket))
}

// listenControl makes the socket that a sentry serves. Calls queue on it until the sentry is up.
func listenControl(dir string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), controlSocket)
	err = withControlPath(dir, func(path string) error {
		if err := unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err != nil {
			return err
		}
		return unix.Listen(fd, 16)
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make the control socket: %w", err), socket.Close())
	}
	return socket, nil
}

// call runs a method of the sentry's container manager: one JSON object each
// way, with files attached to the first byte. If ctx ends, the method runs on.
func (m *machine) call(ctx context.Context, method string, argument any, files ...*os.File) error {
	request, err := json.Marshal(map[string]any{"method": "containerManager." + method, "arg": argument})
	if err != nil {
		return err
	}
	var conn *net.UnixConn
	if err := withControlPath(m.dir, func(path string) (err error) {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		return err
	}); err != nil {
		return connectionFailure(method, err)
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()

	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, f := range files {
			fds[i] = int(f.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	sent, _, err := conn.WriteMsgUnix(request, rights, nil)
	runtime.KeepAlive(files)
	if err == nil && sent < len(request) {
		_, err = conn.Write(request[sent:])
	}
	var reply struct {
		Success bool   `json:"success"`
		Err     string `json:"err"`
	}
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxReply)).Decode(&reply)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("%s: %w", method, ctx.Err())
	case err != nil:
		return connectionFailure(method, err)
	case !reply.Success && strings.Contains(reply.Err, unix.ENOSPC.Error()):
		return fmt.Errorf("%s: %w (%w): %s", method, errRefused, unix.ENOSPC, excerpt(reply.Err))
	case !reply.Success:
		return fmt.Errorf("%s: %w: %s", method, errRefused, excerpt(reply.Err))
	}
	return nil
}

// connectionFailure marks the errors that show a sentry to be gone: it closes its control socket only by exiting.
func connectionFailure(method string, err error) error {
	for _, sign := range []error{io.EOF, io.ErrUnexpectedEOF, unix.ECONNRESET, unix.ECONNREFUSED, unix.EPIPE} {
		if errors.Is(err, sign) {
			return fmt.Errorf("%s: %w: %w", method, driver.ErrDied, err)
		}
	}
	return fmt.Errorf("%s: %w", method, err)
}
