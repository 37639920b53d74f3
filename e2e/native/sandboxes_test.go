//go:build e2e

package native

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func (r *rig) names(filter client.SandboxFilter) string {
	r.Helper()
	var names []string
	for _, sb := range must(client.Collect(r.Sandboxes(r.ctx, filter)))(r) {
		names = append(names, sb.Name)
	}
	return strings.Join(names, " ")
}

func TestSandboxes(t *testing.T) {
	r := newRig(t, harness.Shared(t))
	suite := map[string]string{"suite": "a=b, c&d"}
	first := r.create(v1.CreateSandboxRequest{
		Name: "first", Labels: map[string]string{"suite": suite["suite"], "n": "1"}, Timeout: 3600,
		Lifecycle: v1.LifecycleSettings{OnTimeout: v1.OnTimeoutSuspend, AutoRecover: new(false)},
	})
	equal(r, "created", fmt.Sprintln(first.State, first.Template, first.Generation, first.Runtime, first.Isolation), "running base 1 gvisor user_kernel\n")
	equal(r, "lifecycle", fmt.Sprintln(first.Lifecycle.OnTimeout, first.Lifecycle.AutoRecover, first.Lifecycle.AutoWake), "suspend false true\n")
	r.failsWith(v1.CodeAlreadyExists, second(r.CreateSandbox(r.ctx, v1.CreateSandboxRequest{Name: "first"})))

	for _, want := range []int{http.StatusCreated, http.StatusOK} {
		resp, _ := r.raw("PUT", "/sandboxes/second", `{"labels": {"suite": "a=b, c&d"}}`)
		equal(r, "get or create", resp.StatusCode, want)
	}
	r.adopt(must(r.GetOrCreateSandbox(r.ctx, "second", v1.CreateSandboxRequest{}))(r).ID)

	flaky, proxy := r.behindProxy(1 << 20)
	proxy.loseNext.Store(true)
	r.adopt(must(flaky.CreateSandbox(r.ctx, v1.CreateSandboxRequest{Name: "third", Labels: suite}))(r).ID)
	equal(r, "answers lost", proxy.breaks.Load(), 1)

	equal(r, "by label", r.names(client.SandboxFilter{Labels: suite, Template: "base"}), "third second first")
	equal(r, "by two labels", r.names(client.SandboxFilter{Labels: first.Labels}), "first")
	equal(r, "by state", r.names(client.SandboxFilter{Labels: suite, States: []v1.State{v1.StateFrozen, v1.StateEnded}}), "")
	var paged string
	for page := (v1.Page[v1.Sandbox]{}); paged == "" || page.NextCursor != ""; {
		_, body := r.raw("GET", "/sandboxes?limit=2&label=suite%3Da%3Db,+c%26d&cursor="+page.NextCursor, "")
		page = v1.Page[v1.Sandbox]{}
		r.check(json.Unmarshal([]byte(body), &page))
		for _, sb := range page.Items {
			paged += sb.Name + sb.Token + " "
		}
		paged += "|"
	}
	equal(r, "in pages, without tokens", paged, "third second |first |")

	equal(r, "extending by less", must(r.ExtendSandbox(r.ctx, "first", time.Minute))(r).Deadline.Equal(first.Deadline), true)
	equal(r, "extending by more", must(r.ExtendSandbox(r.ctx, "first", 3*time.Hour))(r).Deadline.Sub(first.Deadline) >= 2*time.Hour, true)
	updated := must(r.UpdateSandbox(r.ctx, "first", v1.UpdateSandboxRequest{
		Labels: map[string]string{"new": "x"}, RemoveLabels: []string{"n"}, Timeout: new(v1.Seconds(0)),
		Lifecycle: v1.LifecycleSettings{Retention: new(v1.Seconds(90))},
	}))(r)
	equal(r, "labels", fmt.Sprint(updated.Labels), "map[new:x suite:a=b, c&d]")
	equal(r, "updated", fmt.Sprintln(updated.Deadline.IsZero(), updated.Lifecycle.Retention, updated.Lifecycle.OnTimeout), "true 90 suspend\n")

	holder := r.clientOf(r.server.URL, first.Token)
	equal(r, "a token runs commands", must(holder.Shell(r.ctx, first.ID, "echo ok"))(r).Stdout, "ok\n")
	r.failsWith(v1.CodeSandboxNotFound, second(holder.Shell(r.ctx, "second", "true")))
	r.failsWith(v1.CodeForbidden, holder.DeleteSandbox(r.ctx, first.ID))
	r.eventually("there is a reading of memory", func() bool {
		metrics := must(r.Metrics(r.ctx, "first"))(r)
		return len(metrics) > 0 && metrics[0].MemoryUsedBytes > 0 && metrics[0].MemoryUsedBytes < metrics[0].MemoryTotalBytes
	})

	must(r.UpdateSandbox(r.ctx, "second", v1.UpdateSandboxRequest{Timeout: new(v1.Seconds(0.1))}))(r)
	r.eventually("its deadline ends it", func() bool { return r.names(client.SandboxFilter{Labels: suite}) == "third first" })
	ended := must(client.Collect(r.Sandboxes(r.ctx, client.SandboxFilter{Labels: suite, States: []v1.State{v1.StateEnded}})))(r)
	equal(r, "ending", ended[0].Ending.Cause, "timeout")
	r.failsWith(v1.CodeSandboxGone, second(r.Shell(r.ctx, ended[0].ID, "true")))

	proxy.loseNext.Store(true)
	r.check(flaky.DeleteSandbox(r.ctx, "third"))
	equal(r, "deleted by label", len(must(r.DeleteSandboxes(r.ctx, suite))(r)), 2)
	r.failsWith(v1.CodeSandboxNotFound, second(r.Sandbox(r.ctx, "first")))
}

func TestPauseRollbackAndFork(t *testing.T) {
	harness.EachRuntime(t, func(t *testing.T, server *harness.Server) {
		r := newRig(t, server)
		sb := r.create(v1.CreateSandboxRequest{})
		request := posix("cat")
		request.OpenStdin = true
		cat := must(r.StartCommand(r.ctx, r.id, request))(r)
		alive := func(id string) bool {
			command, err := r.Command(r.ctx, id, cat.ID)
			return err == nil && command.Exit == nil
		}
		r.write("state", "one")
		equal(r, "frozen", must(r.PauseSandbox(r.ctx, r.id, v1.PauseRequest{Depth: v1.DepthFreeze}))(r).State, v1.StateFrozen)
		equal(r, "a request wakes it", r.read("state"), "one")

		name := "mark-" + sb.ID
		mark := must(r.Checkpoint(r.ctx, r.id, v1.CheckpointRequest{Name: name}))(r)
		equal(r, "by name", must(r.Snapshot(r.ctx, name))(r).ID, mark.ID)
		r.write("state", "two")
		output := must(r.Attach(r.ctx, r.id, cat.ID, v1.Cursor{}))(r)
		rolled := must(r.Rollback(r.ctx, r.id, name))(r)
		equal(r, "rolled back", fmt.Sprintln(rolled.Generation, rolled.Token == sb.Token, rolled.Rewind.SnapshotID == mark.ID), "2 true true\n")
		r.failsWith(v1.CodeRewound, second(output.Copy(io.Discard, io.Discard)))
		r.failsWith(v1.CodeRewound, second(r.Attach(r.ctx, r.id, cat.ID, cat.OutputEnd)))
		equal(r, "after the rollback", r.read("state"), "one")

		forked := must(r.Fork(r.ctx, r.id, v1.ForkRequest{Labels: map[string]string{"fork": "1"}}))(r)[0]
		r.adopt(forked.ID)
		equal(r, "fork", fmt.Sprintln(forked.ParentID == sb.ID, forked.Labels, alive(forked.ID), r.read("state")), "true map[fork:1] true one\n")
		r.check(r.DeleteSandbox(r.ctx, forked.ID))

		r.id = sb.ID
		must(r.UpdateSandbox(r.ctx, r.id, v1.UpdateSandboxRequest{Lifecycle: v1.LifecycleSettings{AutoWake: new(false)}}))(r)
		equal(r, "suspended", must(r.PauseSandbox(r.ctx, r.id, v1.PauseRequest{}))(r).State, v1.StateSuspended)
		r.failsWith(v1.CodeSandboxPaused, second(r.Files(r.id).Stat(r.ctx, "state")))
		r.failsWith(v1.CodeInvalid, second(r.ResumeSandbox(r.ctx, r.id, v1.ResumeRequest{Size: v1.Size{MemoryMiB: 384}})))
		equal(r, "resumed", must(r.ResumeSandbox(r.ctx, r.id, v1.ResumeRequest{}))(r).State, v1.StateRunning)
		equal(r, "its command lives", alive(r.id), true)

		var history string
		for _, event := range must(client.Collect(r.Events(r.ctx, r.id)))(r) {
			history += event.Type + " "
		}
		r.contains("history", history, "created frozen resumed snapshotted rewound ")
		r.check(r.DeleteSandbox(r.ctx, sb.ID))
		kept := must(client.Collect(r.Snapshots(r.ctx, client.SnapshotFilter{Sandbox: sb.ID})))(r)
		equal(r, "only the named checkpoint is kept", len(kept) == 1 && kept[0].Name == name, true)
		r.create(v1.CreateSandboxRequest{Snapshot: name})
		equal(r, "from the checkpoint", fmt.Sprintln(alive(r.id), r.read("state")), "true one\n")
		r.check(r.DeleteSnapshot(r.ctx, name))
		r.failsWith(v1.CodeSnapshotNotFound, second(r.Snapshot(r.ctx, name)))
	})
}

func TestFilesOnlyPauseAndAnotherSize(t *testing.T) {
	r := newRig(t, harness.Shared(t))
	r.create(v1.CreateSandboxRequest{})
	r.write("state", "kept")
	sleeper := must(r.StartCommand(r.ctx, r.id, posix("sleep 600")))(r)
	must(r.PauseSandbox(r.ctx, r.id, v1.PauseRequest{FilesOnly: true}))(r)
	resumed := must(r.ResumeSandbox(r.ctx, r.id, v1.ResumeRequest{Reboot: true, Size: v1.Size{MemoryMiB: 384}}))(r)
	equal(r, "size", resumed.MemoryMiB, 384)
	equal(r, "as the guest sees it", r.sh("awk '/MemTotal/ { print $2 / 1024 }' /proc/meminfo; cat state"), "384\nkept")
	equal(r, "it tells that processes were lost", resumed.Rewind != nil && resumed.Rewind.ProcessesLost, true)
	r.failsWith(v1.CodeCommandNotFound, second(r.Command(r.ctx, r.id, sleeper.ID)))
}

func TestBadInput(t *testing.T) {
	r := newRig(t, harness.Shared(t))
	one := "/sandboxes/" + r.create(v1.CreateSandboxRequest{}).ID
	everything := client.SandboxFilter{States: []v1.State{v1.StateRunning, v1.StateFrozen, v1.StateSuspended, v1.StateEnded}}
	before := len(must(client.Collect(r.Sandboxes(r.ctx, everything)))(r))
	for _, c := range []struct{ request, body, key, want, names string }{
		{"POST /sandboxes", "{}", "e2b_" + strings.Repeat("0", 40), "401 unauthenticated", "key"},
		{"GET /nowhere", "", " ", "401 unauthenticated", "no API key"},
		{"POST /sandboxes", `{"template": "nope"}`, "", "404 template_not_found", "nope"},
		{"POST /sandboxes", `{"snapshot": "nope"}`, "", "404 snapshot_not_found", "nope"},
		{"POST /sandboxes", `{"name": `, "", "400 invalid_argument", "not valid JSON"},
		{"POST /sandboxes", `{} {}`, "", "400 invalid_argument", "not valid JSON"},
		{"POST /sandboxes", strings.Repeat("[", 100_000), "", "400 invalid_argument", "not valid JSON"},
		{"POST /sandboxes", `[]`, "", "400 invalid_argument", "expected object"},
		{"POST /sandboxes", `{"memory": 512}`, "", "400 invalid_argument", "memory"},
		{"POST /sandboxes", `{"cpus": "two"}`, "", "400 invalid_argument", "cpus"},
		{"POST /sandboxes", `{"cpus": -1}`, "", "400 invalid_argument", "cpus"},
		{"POST /sandboxes", `{"cpus": 1e30}`, "", "400 invalid_argument", "cpus"},
		{"POST /sandboxes", `{"memory_mib": 999999999}`, "", "400 invalid_argument", "memory"},
		{"POST /sandboxes", `{"timeout_seconds": 1e300}`, "", "400 invalid_argument", "timeout"},
		{"POST /sandboxes", `{"lifecycle": {"on_timeout": "explode"}}`, "", "400 invalid_argument", "lifecycle.on_timeout"},
		{"POST /sandboxes", `{"name": "a/b"}`, "", "400 invalid_argument", "name"},
		{"POST /sandboxes", `{"require_vm": true}`, "", "400 unsupported", "virtual machine"},
		{"POST /sandboxes", `{"name": "` + strings.Repeat("x", 8<<20) + `"}`, "", "413 too_large", "bytes"},
		{"GET /sandboxes?lable=a", "", "", "400 invalid_argument", "lable"},
		{"GET /sandboxes?label=a", "", "", "400 invalid_argument", "KEY=VALUE"},
		{"GET /sandboxes?state=asleep", "", "", "400 invalid_argument", "state"},
		{"GET /sandboxes?cursor=junk", "", "", "400 invalid_argument", "cursor"},
		{"DELETE /sandboxes", "", "", "400 invalid_argument", "label"},
		{"DELETE /sandboxes?label=a%3Db&label=c%3Dd;e", "", "", "400 invalid_argument", "query"},
		{"GET /nowhere", "", "", "404 not_found", "/nowhere"},
		{"GET /sandboxes/", "", "", "404 not_found", "route"},
		{"GET /sandboxes/nope", "", "", "404 sandbox_not_found", "nope"},
		{"GET " + one + "/exec", "", "", "405 method_not_allowed", "GET"},
		{"POST " + one + "/exec", "", "", "400 invalid_argument", "empty"},
		{"POST " + one + "/exec/stream", `{"command": "a", "args": ["b"]}`, "", "400 invalid_argument", "not both"},
		{"POST " + one + "/exec", `{"command": "true", "cwd": "/nope"}`, "", "400 invalid_argument", "/nope"},
		{"GET " + one + "/commands/x/output?cursor=-4", "", "", "400 invalid_argument", "cursor"},
		{"POST " + one + "/commands/x/signal", `{"signal": "SIGNOPE"}`, "", "400 invalid_argument", "SIGNOPE"},
		{"PUT " + one + "/files?path=a&mode=rwx", "", "", "400 invalid_argument", "octal"},
		{"POST " + one + "/fork", `{"count": 101}`, "", "400 invalid_argument", "100"},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		var header []string
		if c.key != "" {
			header = []string{"Authorization", "Bearer " + c.key}
		}
		resp, body := r.raw(method, path, c.body, header...)
		what := fmt.Sprintf("%s %.50s", c.request, c.body)
		var answer v1.ErrorResponse
		if json.Unmarshal([]byte(body), &answer) != nil || answer.Error == nil {
			t.Errorf("%s: %s %.200s", what, resp.Status, body)
			continue
		}
		equal(r, what, fmt.Sprint(resp.StatusCode, " ", answer.Error.Code), c.want)
		r.contains(what, answer.Error.Message, c.names)
		equal(r, what+": request id", answer.Error.RequestID, resp.Header.Get(v1.HeaderRequestID))
		equal(r, what+": has a hint", answer.Error.Hint != "", true)
	}
	equal(r, "sandboxes", len(must(client.Collect(r.Sandboxes(r.ctx, everything)))(r)), before)

	_, body := r.raw("POST", one+"/exec", "\ufeff{\r\n\"command\": \"echo saved\"\r\n}\r\n", "Authorization", "", "X-API-Key", r.server.Key)
	r.contains("JSON with a BOM and CRLF", body, `"stdout":"saved\n"`)
}

func TestServedDocumentIsThePublishedOne(t *testing.T) {
	r := newRig(t, harness.Shared(t))
	_, served := r.raw("GET", "/openapi.json", "")
	equal(r, "up to date with `make generate`", served == string(must(os.ReadFile(documentPath))(r)), true)
}
