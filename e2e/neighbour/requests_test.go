//go:build full

package neighbour

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
)

const maxServerMiB = 400

// wantServerSmall checks the most memory that the server has had since the last call, with the neighbour served meanwhile.
func (a abuser) wantServerSmall() {
	a.t.Helper()
	a.wantNeighbourServed()
	proc := fmt.Sprintf("/proc/%d/", a.server.PID())
	peak := regexp.MustCompile(`VmHWM:\s+(\d+) kB`).FindSubmatch(must(os.ReadFile(proc + "status")))
	mib := must(strconv.Atoi(string(peak[1]))) >> 10
	if a.t.Logf("the server's memory reached %d MiB", mib); mib >= maxServerMiB {
		a.t.Errorf("that is not below %d MiB", maxServerMiB)
	}
	a.check(os.WriteFile(proc+"clear_refs", []byte("5"), 0))
}

// dial returns a connection that stays open until the test ends.
func (a abuser) dial() net.Conn {
	conn := must(net.Dial("tcp", strings.TrimPrefix(a.server.URL, "http://")))
	a.t.Cleanup(func() { _ = conn.Close() })
	return conn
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

func post(path, credential, sandboxID string, length int) string {
	inside := ""
	if sandboxID != "" {
		inside = "E2b-Sandbox-Id: " + sandboxID + "\r\n"
	}
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"+
		"Authorization: Bearer %[2]s\r\nX-API-Key: %[2]s\r\nX-Access-Token: %[2]s\r\n%sContent-Length: %d\r\n\r\n", path, credential, inside, length)
}

func (a abuser) leaveAnswersUnread() {
	const size = 16 << 20
	sb := a.create(v1.CreateSandboxRequest{})
	body := must(json.Marshal(v1.ExecRequest{
		CommandRequest: posix(fmt.Sprintf("head -c %d /dev/zero; head -c %[1]d /dev/zero >&2", size)), MaxOutputBytes: size,
	}))
	answers := make(chan *http.Response, 4)
	for range cap(answers) {
		conn := a.dial()
		push(conn, append([]byte(post("/api/v1/sandboxes/"+sb.ID+"/exec", sb.Token, "", len(body))), body...))
		go func() {
			answer, _ := http.ReadResponse(bufio.NewReader(conn), nil) // It is nil once the test has closed conn.
			answers <- answer
		}()
	}
	first := <-answers
	a.wantNeighbourServed()
	a.wantServerSmall()

	// The answers were delayed, and not cut.
	var result v1.ExecResult
	a.check(json.NewDecoder(first.Body).Decode(&result))
	if zeros := strings.Repeat("\x00", size); result.Stdout != zeros || result.Stderr != zeros {
		a.t.Errorf("the answer has %d and %d bytes, with the status %d", len(result.Stdout), len(result.Stderr), first.StatusCode)
	}
}

func (a abuser) leaveBodiesUnfinished() {
	sb := a.create(v1.CreateSandboxRequest{})
	const size = 8_000_000
	body := append([]byte(`{"command":"`), bytes.Repeat([]byte("x"), size-100)...)
	edges := []string{
		post("/api/v1/sandboxes/"+sb.ID+"/exec", sb.Token, "", size),
		post("/process.Process/List", sb.Token, sb.ID, size),
		post("/sandboxes", a.key, "", size),
		post("/mcp", a.key, "", size),
	}
	var sending sync.WaitGroup
	for i := range 100 * len(edges) {
		conn := a.dial()
		// The kernel's buffers are not the server's, and need not be filled.
		a.check(conn.(*net.TCPConn).SetWriteBuffer(64 << 10))
		sending.Go(func() {
			push(conn, []byte(edges[i%len(edges)]))
			push(conn, body)
		})
	}
	sending.Wait()
	a.wantServerSmall()
}

func (a abuser) leaveHeadersUnfinished() {
	header := []byte("GET /api/v1/sandboxes HTTP/1.1\r\nHost: localhost\r\nPadding: " + strings.Repeat("x", 250_000))
	for range 3000 {
		push(a.dial(), header)
	}
	a.wantServerSmall()
}

func (a abuser) loseToken() {
	ctx, sb := a.t.Context(), a.create(v1.CreateSandboxRequest{})
	withToken := func(token string) *client.Client {
		return must(client.New(a.server.URL, token, client.WithRetryWindow(0)))
	}
	thief := withToken(sb.Token)
	open := must(thief.Stream(ctx, sb.ID, posix("sleep 1000")))
	defer open.Close()
	a.wantError(second(thief.RotateToken(ctx, sb.ID)), v1.CodeForbidden, "")

	fresh := must(a.RotateToken(ctx, sb.ID)).Token
	if exit, err := open.Copy(io.Discard, io.Discard); err == nil {
		a.t.Errorf("the old token's stream went on to %+v", exit)
	}
	a.wantError(second(thief.Shell(ctx, sb.ID, "true")), v1.CodeUnauthenticated, "")
	if command := must(withToken(fresh).Command(ctx, sb.ID, open.Command.ID)); command.Exit != nil {
		a.t.Errorf("the rotation ended a command: %+v", command.Exit)
	}
}
