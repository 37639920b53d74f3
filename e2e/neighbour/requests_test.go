//go:build full

package neighbour

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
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

// flood returns one whose connections stay open until the test ends.
func (a abuser) flood() *harness.Flood {
	flood := &harness.Flood{Server: a.server}
	a.t.Cleanup(flood.Close)
	return flood
}

func (a abuser) leaveAnswersUnread() {
	const size = 16 << 20
	flood := a.flood()
	a.check(flood.Answers(a.create(v1.CreateSandboxRequest{}), 4, size))
	answers := make(chan *http.Response, len(flood.Conns))
	for _, conn := range flood.Conns {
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
	a.check(a.flood().Bodies(a.create(v1.CreateSandboxRequest{}), a.key, 100))
	a.wantServerSmall()
}

func (a abuser) leaveHeadersUnfinished() {
	a.check(a.flood().Headers(3000))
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
