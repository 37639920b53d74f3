// Package volumefs shows a volume in a sandbox, by FUSE.
//
// Each mount has a process of its own: PID 1 reads files and starts commands
// on volumes, and would deadlock if it also had to answer for them. The process
// caches nothing and names files by path, so the host keeps no state for it,
// and any connection to the host is as good as the last.
package volumefs

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/brig-sandbox/brig/internal/guest/wire/volumewire"
)

// Command is the argument that makes the agent's program call [Main].
const Command = "volume"

// MaxRead is the most that the kernel may ask to read at once.
const MaxRead = volumewire.MaxData

// The descriptors that the process is started with.
const (
	// deviceFD is /dev/fuse, already mounted.
	deviceFD = 3
	// controlFD is a socket on which connections to the host arrive, as descriptors.
	controlFD = 4
)

// Main serves one mount until the agent closes the control socket.
func Main() error {
	h := newHost()
	var never time.Duration
	options := &fs.Options{
		EntryTimeout: &never, AttrTimeout: &never, NullPermissions: true,
		MountOptions: fuse.MountOptions{
			// One request at a time, so that no rename changes a path that another is using.
			SingleThreaded: true, MaxWrite: volumewire.MaxData,
			DisableXAttrs: true, DisableReadDirPlus: true, DisableSplice: true,
		},
	}
	server, err := fuse.NewServer(fs.NewNodeFS(&node{host: h}, options), fmt.Sprintf("/dev/fd/%d", deviceFD), &options.MountOptions)
	if err != nil {
		return err
	}
	go server.Serve()
	for {
		conn, err := receiveConn()
		if conn == nil {
			return err
		}
		h.connect(conn)
	}
}

// receiveConn returns nil once the control socket has closed.
func receiveConn() (net.Conn, error) {
	rights := make([]byte, syscall.CmsgSpace(4))
	n, rightsLen, _, _, err := syscall.Recvmsg(controlFD, make([]byte, 1), rights, 0)
	if err == syscall.EINTR { //nolint:errorlint // System calls return bare numbers.
		return receiveConn()
	}
	if err != nil || n == 0 {
		return nil, err
	}
	messages, err := syscall.ParseSocketControlMessage(rights[:rightsLen])
	if err != nil || len(messages) != 1 {
		return nil, fmt.Errorf("the agent sent no connection: %w", err)
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fds[0]), "host")
	defer file.Close()
	return net.FileConn(file)
}

// host is the server of the volume, across connections.
type host struct {
	mu        sync.Mutex
	connected *sync.Cond
	link      *link // guarded by mu; nil between connections
}

type link struct {
	net.Conn
	in *bufio.Reader
}

func newHost() *host {
	h := &host{}
	h.connected = sync.NewCond(&h.mu)
	return h
}

// connect replaces the connection. That also frees a call that waits on one
// whose other end vanished in a restore.
func (h *host) connect(conn net.Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.link != nil {
		h.link.Close()
	}
	h.link = &link{conn, bufio.NewReader(conn)}
	h.connected.Broadcast()
}

// await returns a link other than broken, however long that takes.
func (h *host) await(broken *link) *link {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.link == broken {
		h.connected.Wait()
	}
	return h.link
}

// answer is what the host said.
type answer struct {
	volumewire.Response
	data []byte
	// repeated is set if the request was sent more than once, so that it may
	// have failed only because an earlier one succeeded.
	repeated bool
}

// call sends a request until it is answered. Like a hard NFS mount, it waits
// out the host's absence instead of failing programs that would not retry.
func (h *host) call(request volumewire.Request, data []byte) (answer, syscall.Errno) {
	var l *link
	for {
		a := answer{repeated: l != nil}
		l = h.await(l)
		err := volumewire.Write(l, request, data)
		if err == nil {
			a.data, err = volumewire.Read(l.in, &a.Response, volumewire.MaxResponse)
		}
		if err == nil {
			return a, syscall.Errno(a.Errno)
		}
		l.Close()
	}
}
