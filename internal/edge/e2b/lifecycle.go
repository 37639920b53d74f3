package e2b

import (
	"net/http"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// memoryOption says whether a pause or a snapshot keeps memory, or a resume uses it. Absent means yes.
type memoryOption struct {
	Memory *bool `json:"memory"`
}

func (m memoryOption) filesOnly() bool { return m.Memory != nil && !*m.Memory }

func (e *edge) connectSandbox(w http.ResponseWriter, r *request) error {
	var body struct {
		seconds
		memoryOption
	}
	sb, err := e.find(r)
	if err != nil {
		return err
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	wasPaused := sb.AppearsPaused()
	resume := sandbox.Resume{Timeout: body.or(defaultTimeout), Reboot: body.filesOnly() && wasPaused}
	if sb.Deadline.IsZero() && sb.Lifecycle.WakeTimeout == 0 {
		// Clients always send a timeout, which must not end a persistent sandbox of the native API's.
		resume.Timeout = 0
	}
	sb, resumed, err := e.service.Resume(r.Context(), r.caller, sb.ID, resume)
	switch {
	case err != nil:
		return err
	case resumed && wasPaused:
		return writeJSON(w, http.StatusCreated, e.connection(r, sb))
	default:
		return writeJSON(w, http.StatusOK, e.connection(r, sb))
	}
}

func (e *edge) setTimeout(w http.ResponseWriter, r *request) error {
	var body seconds
	sb, err := e.findRunning(r)
	if err != nil {
		return err
	}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	if body.Timeout == nil {
		return invalid("the request has no timeout")
	}
	_, err = e.service.Update(r.Context(), r.caller, sb.ID, sandbox.Update{Timeout: new(body.or(0))})
	return noContent(w, err)
}

func (e *edge) pauseSandbox(w http.ResponseWriter, r *request) error {
	var body memoryOption
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	sb, paused, err := e.service.Pause(r.Context(), r.caller, r.PathValue("id"), sandbox.Pause{FilesOnly: body.filesOnly(), ClearDeadline: true})
	if err == nil && !paused {
		err = pausedError(sb.ID)
	}
	return noContent(w, err)
}

type forkResult struct {
	Sandbox *connection `json:"sandbox,omitempty"`
	Error   *errorBody  `json:"error,omitempty"`
}

func (e *edge) forkSandbox(w http.ResponseWriter, r *request) error {
	body := struct {
		seconds
		Count int `json:"count"`
	}{Count: 1}
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	if body.Count < 1 {
		return invalid("the count of a fork must be at least 1")
	}
	sb, err := e.findRunning(r)
	if err != nil {
		return err
	}
	copies, err := e.service.Fork(r.Context(), r.caller, sb.ID, sandbox.Fork{Count: body.Count, Timeout: body.or(shortTimeout)})
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, convertAll(copies, func(forked sandbox.Forked) forkResult {
		if forked.Err != nil {
			return forkResult{Error: new(errorOf(r.Pattern, forked.Err))}
		}
		return forkResult{Sandbox: new(e.connection(r, forked.Sandbox))}
	}))
}
