package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/brig-sandbox/brig/internal/lib/relay"
)

// maxRequestLine is how much is read to tell HTTP from other protocols.
const maxRequestLine = 16 << 10

// kind is what a stream's first bytes show it to be.
type kind int

const (
	kindUnknown kind = iota
	kindOpaque
	kindTLS
	kindHTTP
)

// classify is generous: what a lenient server could take for TLS or HTTP counts
// as such, and then has to get past a strict parser.
func classify(head []byte) kind {
	const firstRecordType, lastRecordType, tlsMajorVersion = 20, 24, 3
	if len(head) > 0 && firstRecordType <= head[0] && head[0] <= lastRecordType {
		switch {
		case len(head) == 1:
			return kindUnknown
		case head[1] == tlsMajorVersion:
			return kindTLS
		}
		return kindOpaque
	}
	line, _, complete := bytes.Cut(bytes.TrimLeft(head, "\r\n \t"), []byte("\n"))
	method, rest := line, []byte(nil)
	if i := bytes.IndexAny(line, " \t\v\f\r"); i >= 0 {
		method, rest = line[:i], line[i:]
	}
	switch {
	case len(method) > 0 && !httpguts.ValidHeaderFieldName(string(method)):
		return kindOpaque
	case bytes.Contains(bytes.ToUpper(rest), []byte("HTTP/")):
		return kindHTTP
	case complete:
		return kindOpaque
	case len(head) >= maxRequestLine:
		return kindHTTP
	}
	return kindUnknown
}

// stream is a connection whose first bytes can be looked at and then read again.
type stream struct {
	net.Conn
	head []byte
}

func (s *stream) Read(p []byte) (int, error) {
	if len(s.head) == 0 {
		return s.Conn.Read(p)
	}
	n := copy(p, s.head)
	s.head = s.head[n:]
	if len(s.head) == 0 {
		s.head = nil
	}
	return n, nil
}

func (s *stream) CloseWrite() error { return relay.CloseWrite(s.Conn) }

// NetConn lets [relay.Abort] reach the socket.
func (s *stream) NetConn() net.Conn { return s.Conn }

// readMore adds to head.
func (s *stream) readMore() error {
	s.head = slices.Grow(s.head, 2048)
	n, err := s.Conn.Read(s.head[len(s.head):cap(s.head)])
	s.head = s.head[:len(s.head)+n]
	if n > 0 {
		return nil
	}
	return err
}

// sniff reads until the stream's kind is known, the stream ends, or wait is over.
func (s *stream) sniff(wait time.Duration) kind {
	_ = s.SetReadDeadline(time.Now().Add(wait))
	defer func() { _ = s.SetReadDeadline(time.Time{}) }()
	for {
		if k := classify(s.head); k != kindUnknown || s.readMore() != nil {
			return k
		}
	}
}

// clientHello is what the gateway needs of a TLS ClientHello.
type clientHello struct {
	serverName string
	protocols  []string
}

// peekHello parses the ClientHello that starts s, with crypto/tls's own parser.
// It sends nothing, and leaves the bytes to be read again.
func (s *stream) peekHello() (hello clientHello, ok bool) {
	_ = tls.Server(&peeker{Conn: s.Conn, source: s}, &tls.Config{
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			hello, ok = clientHello{info.ServerName, info.SupportedProtos}, true
			return nil, errors.ErrUnsupported
		},
	}).Handshake()
	return hello, ok
}

// peeker reads a stream without using it up, and writes nothing.
type peeker struct {
	net.Conn
	source *stream
	offset int
}

func (p *peeker) Read(buf []byte) (int, error) {
	if p.offset == len(p.source.head) {
		if err := p.source.readMore(); err != nil {
			return 0, err
		}
	}
	n := copy(buf, p.source.head[p.offset:])
	p.offset += n
	return n, nil
}

func (p *peeker) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }
