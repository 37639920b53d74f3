package guest

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/network/linkaddr"
)

// halfCloser is a TCP or Unix connection.
type halfCloser interface {
	net.Conn
	CloseWrite() error
}

func (a *agent) dial(s *session, args wire.Dial) error {
	server, err := connect(args)
	if err != nil {
		return err
	}
	defer s.raw.Close()
	defer server.Close()
	if err := s.reply(none{}); err != nil {
		return err
	}
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		// A server that stops reading may still have an answer to give.
		data := s.DataReader()
		if err := copyGrowing(server, data); err == nil {
			_ = server.CloseWrite()
		}
		if err := copyGrowing(io.Discard, data); err == nil {
			_ = s.Await()
		}
		server.Close()
	}()
	if err := copyGrowing(frameWriter{s}, server); err != nil {
		return err
	}
	if err := s.Write(wire.KindEnd, nil); err != nil {
		return err
	}
	<-hungUp
	return nil
}

func connect(args wire.Dial) (halfCloser, error) {
	dialer := net.Dialer{Timeout: 10 * time.Second, KeepAlive: -1}
	if args.Socket != "" {
		conn, err := dialer.Dial("unix", args.Socket)
		if err != nil {
			return nil, wire.Errorf(wire.CodePortClosed, "nothing listens on %s in the sandbox", args.Socket)
		}
		return conn.(halfCloser), nil
	}
	if args.Port == wire.Port {
		return nil, wire.Errorf(wire.CodeForbidden, "port %d belongs to the sandbox's agent", wire.Port)
	}
	for _, host := range []string{"127.0.0.1", "::1", linkaddr.GuestAddr} {
		conn, err := dialer.Dial("tcp", net.JoinHostPort(host, strconv.Itoa(args.Port)))
		if err == nil {
			return conn.(halfCloser), nil
		}
		if host == "127.0.0.1" && !errors.Is(err, syscall.ECONNREFUSED) {
			return nil, wire.Errorf(wire.CodePortClosed, "port %d of the sandbox takes no connections: %v", args.Port, err)
		}
	}
	if addr, found := listeningAddress(args.Port); found {
		if conn, err := dialer.Dial("tcp", addr.String()); err == nil {
			return conn.(halfCloser), nil
		}
	}
	return nil, wire.Errorf(wire.CodePortClosed, "nothing listens on port %d of the sandbox", args.Port)
}

// listeningAddress finds a server on any other address, such as the one that the host name has.
func listeningAddress(port int) (netip.AddrPort, bool) {
	const listening = "0A"
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		sockets, _ := os.ReadFile(table) // A kernel may lack IPv6.
		for line := range strings.Lines(string(sockets)) {
			fields := strings.Fields(line)
			if len(fields) < 4 || fields[3] != listening {
				continue
			}
			digits, onPort := strings.CutSuffix(fields[1], fmt.Sprintf(":%04X", port))
			words, _ := hex.DecodeString(digits)
			// Each word is in the processor's order.
			for word := range slices.Chunk(words, 4) {
				slices.Reverse(word)
			}
			if addr, ok := netip.AddrFromSlice(words); ok && onPort {
				return netip.AddrPortFrom(addr.Unmap(), uint16(port)), true
			}
		}
	}
	return netip.AddrPort{}, false
}

// frameWriter sends each write as a data frame.
type frameWriter struct{ *session }

func (w frameWriter) Write(p []byte) (int, error) { return len(p), w.Conn.Write(wire.KindData, p) }

// copyGrowing is io.Copy with a buffer that grows only under load, since most tunnels idle.
func copyGrowing(w io.Writer, r io.Reader) error {
	buf := make([]byte, 2<<10)
	for {
		n, err := r.Read(buf)
		if n > 0 {
			if _, err := w.Write(buf[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if n == len(buf) && n < 128<<10 {
			buf = make([]byte, 8*n)
		}
	}
}
