package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// Flood holds connections to a server on which requests are never finished, or answers never read.
type Flood struct {
	Server *Server
	Conns  []*net.TCPConn
}

// Close ends all of the flood's connections.
func (f *Flood) Close() {
	for _, conn := range f.Conns {
		_ = conn.Close()
	}
}

func (f *Flood) dial() (*net.TCPConn, error) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(f.Server.URL, "http://"))
	if err != nil {
		return nil, err
	}
	tcp := conn.(*net.TCPConn)
	f.Conns = append(f.Conns, tcp)
	return tcp, nil
}

// push writes data for as long as the server takes it.
func push(conn net.Conn, data []byte) {
	for len(data) > 0 {
		_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
		n, _ := conn.Write(data) // The server may refuse, or stop reading.
		if data = data[n:]; n == 0 {
			return
		}
	}
}

// post returns a request's head, with the credential in each edge's header. An E2B request names the sandbox that it goes inside.
func post(path, credential, inside string, length int) []byte {
	if inside != "" {
		inside = "E2b-Sandbox-Id: " + inside + "\r\n"
	}
	return fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"+
		"Authorization: Bearer %[2]s\r\nX-API-Key: %[2]s\r\nX-Access-Token: %[2]s\r\n%sContent-Length: %d\r\n\r\n", path, credential, inside, length)
}

// Answers asks count times, with sb's token, for size NULs on each stream of a command.
func (f *Flood) Answers(sb *v1.Sandbox, count, size int) error {
	script := fmt.Sprintf("head -c %d /dev/zero; head -c %[1]d /dev/zero >&2", size)
	body, err := json.Marshal(v1.ExecRequest{CommandRequest: v1.CommandRequest{Args: []string{"sh", "-c", script}}, MaxOutputBytes: size})
	if err != nil {
		return err
	}
	for range count {
		conn, err := f.dial()
		if err != nil {
			return err
		}
		push(conn, append(post("/api/v1/sandboxes/"+sb.ID+"/exec", sb.Token, "", len(body)), body...))
	}
	return nil
}

// Bodies sends each edge count bodies of 8 MB, but for their ends, with sb's token or its team's key.
func (f *Flood) Bodies(sb *v1.Sandbox, key string, count int) error {
	const size = 8_000_000
	body := append([]byte(`{"command":"`), bytes.Repeat([]byte("x"), size-100)...)
	edges := [][]byte{
		post("/api/v1/sandboxes/"+sb.ID+"/exec", sb.Token, "", size),
		post("/process.Process/List", sb.Token, sb.ID, size),
		post("/sandboxes", key, "", size),
		post("/mcp", key, "", size),
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	for i := range count * len(edges) {
		conn, err := f.dial()
		if err == nil {
			err = conn.SetWriteBuffer(64 << 10) // The kernel's buffers are not the server's, and need not be filled.
		}
		if err != nil {
			return err
		}
		sending.Go(func() {
			push(conn, edges[i%len(edges)])
			push(conn, body)
		})
	}
	return nil
}

// Headers sends count headers of 250 KB that have no end, and no credential.
func (f *Flood) Headers(count int) error {
	header := []byte("GET /api/v1/sandboxes HTTP/1.1\r\nHost: localhost\r\nPadding: " + strings.Repeat("x", 250_000))
	for range count {
		conn, err := f.dial()
		if err != nil {
			return err
		}
		push(conn, header)
	}
	return nil
}
