package qemu

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"

	"github.com/brig-sandbox/brig/internal/driver/microvm"
)

// maxSessionBytes bounds what is read from a monitor, which its guest may have taken over.
const maxSessionBytes = 16 << 20

// session is a connection in the QEMU Machine Protocol. QEMU serves one at a time.
type session struct {
	conn    net.Conn
	replies *json.Decoder
}

func connect(ctx context.Context, vm *microvm.VM) (*session, error) {
	conn, err := vm.Dial(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{conn, json.NewDecoder(io.LimitReader(conn, maxSessionBytes))}
	if err := s.execute("qmp_capabilities", nil, nil); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *session) close() { _ = s.conn.Close() }

// execute runs a command, and decodes what it returns into result unless that is nil.
func (s *session) execute(command string, arguments map[string]any, result any) error {
	// The id tells this answer from a late one to a session that was given up on.
	id := rand.Text()
	request := struct {
		Execute   string         `json:"execute"`
		Arguments map[string]any `json:"arguments,omitempty"`
		ID        string         `json:"id"`
	}{command, arguments, id}
	if err := json.NewEncoder(s.conn).Encode(request); err != nil {
		return fmt.Errorf("%s: %w", command, err)
	}
	for {
		var reply struct {
			ID     string
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := s.replies.Decode(&reply); {
		case err != nil:
			return fmt.Errorf("%s: %w", command, err)
		case reply.ID != id: // The greeting, or an event.
		case reply.Error != nil:
			return fmt.Errorf("%s: %.500s", command, reply.Error.Desc)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply.Return, result)
		}
	}
}

// execute runs one command in a session of its own.
func execute(ctx context.Context, vm *microvm.VM, command string, arguments map[string]any) error {
	s, err := connect(ctx, vm)
	if err != nil {
		return err
	}
	defer s.close()
	return s.execute(command, arguments, nil)
}
