package egress

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/miekg/dns"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestSpentBudgetLeavesEachSandboxSome(t *testing.T) {
	shared := &connectionPool{limit: 100}
	greedy, other := counter{shared: shared}, counter{shared: shared}
	take := func(c *counter) (n int) {
		for c.acquire() == nil {
			n++
		}
		return n
	}
	if first, second := take(&greedy), take(&other); first != 100 || second != reservedConnections {
		t.Errorf("they got %d and %d", first, second)
	}
}

// scripted is a connection that reads from a script and records what is written.
type scripted struct {
	net.Conn
	script  io.Reader
	written bytes.Buffer
}

func (c *scripted) Read(p []byte) (int, error)  { return c.script.Read(p) }
func (c *scripted) Write(p []byte) (int, error) { return c.written.Write(p) }

func helloFor(name string) []byte {
	conn := &scripted{script: strings.NewReader("")}
	_ = tls.Client(conn, &tls.Config{ServerName: name, NextProtos: []string{"h2"}}).Handshake()
	return conn.written.Bytes()
}

func TestHelloIsReadAcrossSegments(t *testing.T) {
	s := &stream{Conn: &scripted{script: iotest.OneByteReader(bytes.NewReader(helloFor("site.test")))}}
	if hello, ok := s.peekHello(); !ok || hello.serverName != "site.test" || hello.protocols[0] != "h2" {
		t.Errorf("read %+v, %v", hello, ok)
	}
}

func TestClassify(t *testing.T) {
	for head, want := range map[string]kind{
		"":                               kindUnknown,
		"GET /a":                         kindUnknown,
		"\x16":                           kindUnknown,
		"\x16\x03":                       kindTLS,
		"\x15\x03\x01":                   kindTLS,
		"GET / HTTP/1.1":                 kindHTTP,
		"\r\n\r\nget\t/\thttp/1.1":       kindHTTP,
		"PRI * HTTP/2.0\r\n":             kindHTTP,
		strings.Repeat("\n", 16<<10):     kindHTTP,
		"SSH-2.0-OpenSSH_9.2 Debian\r\n": kindOpaque,
		"GET key\r\n":                    kindOpaque,
		"\x00\x00\x00\x08\x04\xd2\x16/":  kindOpaque,
	} {
		if got := classify([]byte(head)); got != want {
			t.Errorf("%.40q is kind %d, want %d", head, got, want)
		}
	}
}

func FuzzHello(f *testing.F) {
	f.Add(helloFor("site.test"))
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		conn := &scripted{script: bytes.NewReader(data)}
		s := &stream{Conn: conn}
		if _, ok := s.peekHello(); ok && data[1] == 3 && classify(data) != kindTLS {
			t.Error("a hello is not taken for TLS")
		}
		if again, _ := io.ReadAll(s); !bytes.Equal(again, data) || conn.written.Len() > 0 {
			t.Error("peeking changed the stream")
		}
	})
}

func FuzzDNS(f *testing.F) {
	for _, kind := range []uint16{dns.TypeA, dns.TypeTXT} {
		packet, _ := new(dns.Msg).SetQuestion("other.test.", kind).SetEdns0(4096, true).Pack()
		f.Add(packet)
	}
	gateway, _ := NewGateway(Config{Dialer: NewDialer(DialerConfig{}), Ceiling: sandbox.Egress{Default: sandbox.Deny}})
	// A query for a name that is not allowed would panic on this.
	gateway.resolver = nil
	port := newPort(gateway)
	if err := port.Apply(sandbox.Sandbox{ID: "sb"}); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		answer := port.answer(packet, true)
		if answer == nil {
			return
		}
		var reply dns.Msg
		if err := reply.Unpack(answer); err != nil || !reply.Response || len(answer) > maxDatagram || len(reply.Answer) > 1 {
			t.Errorf("answered %v (%v)", &reply, err)
		}
	})
}

// FuzzMask checks that masking a stream in pieces equals masking it whole.
func FuzzMask(f *testing.F) {
	f.Add("a sk-12 sk-123 sk-sk-123", "sk-123", uint8(1))
	f.Add("token", "token", uint8(4))
	f.Fuzz(func(t *testing.T, text, secret string, size uint8) {
		if secret == "" || strings.Contains(secret, "*") {
			return
		}
		var pieces []io.Reader
		for rest := text; rest != ""; {
			n := min(len(rest), int(size)+1)
			pieces, rest = append(pieces, strings.NewReader(rest[:n])), rest[n:]
		}
		got, err := io.ReadAll(mask{}.with(secret).reader(io.MultiReader(pieces...), 0))
		if err != nil || len(got) != len(text) || bytes.Contains(got, []byte(secret)) || !strings.Contains(text, secret) && string(got) != text {
			t.Fatalf("got %q, %v", got, err)
		}
		if at := strings.Index(text, secret); at >= 0 && strings.Trim(string(got[at:at+len(secret)]), "*") != "" {
			t.Errorf("got %q, in which part of the secret shows", got)
		}
	})
}
