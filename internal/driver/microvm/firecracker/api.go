package firecracker

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/brig-sandbox/brig/internal/driver/microvm"
)

// maxAnswerBytes bounds what is read from a monitor, which its guest may have taken over.
const maxAnswerBytes = 64 << 10

type object = map[string]any

type request struct {
	method, path string
	body         object
}

func put(path string, body object) request   { return request{http.MethodPut, path, body} }
func patch(path string, body object) request { return request{http.MethodPatch, path, body} }

// send makes the requests in order on one connection, and stops at the first that fails.
func send(ctx context.Context, vm *microvm.VM, requests ...request) error {
	conn, err := vm.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	answers := bufio.NewReader(io.LimitReader(conn, maxAnswerBytes))
	for _, r := range requests {
		if err := r.exchange(conn, answers); err != nil {
			return fmt.Errorf("%s %s: %w", r.method, r.path, err)
		}
	}
	return nil
}

func (r request) exchange(conn io.Writer, answers *bufio.Reader) error {
	body, err := json.Marshal(r.body)
	if err != nil {
		return err
	}
	req, err := http.NewRequest(r.method, "http://localhost"+r.path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	if err := req.Write(conn); err != nil {
		return err
	}
	answer, err := http.ReadResponse(answers, req)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode == http.StatusNoContent {
		return nil
	}
	var fault struct {
		Message string `json:"fault_message"`
	}
	_ = json.NewDecoder(answer.Body).Decode(&fault) // The status is an answer in itself.
	return fmt.Errorf("status %d: %.1000s", answer.StatusCode, fault.Message)
}
