package peer

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// pathPrefix versions the calls. Within a version, fields are only added.
	pathPrefix = "/peer/v1/"
	// nodeHeader names the node that is meant, since addresses pass from pod to pod.
	nodeHeader = "Brig-Node"
	// valueHeader has the argument of a call whose body is content, and the result of a stream.
	valueHeader = "Brig-Value"
)

// The protocols that a [Stream] upgrades its connection to.
const (
	// rawProtocol carries one call's bytes as they are. Every release speaks it, whatever was offered.
	rawProtocol = "brig-stream"
	// framedProtocol carries one call after another. frames.go describes it.
	framedProtocol = "brig-stream-2"
)

// ErrDraining is the refusal of a node that starts no machines because it is being drained.
// It is also a [sandbox.ErrNotHere]: nothing was done, and another node is about to take over.
var ErrDraining = fmt.Errorf("the node is being drained: %w", sandbox.ErrNotHere)

// Failure is an error as it travels.
type Failure struct {
	Shown   *sandbox.Error `json:"shown,omitempty"`
	NotHere bool           `json:"not_here,omitempty"`
	// Draining comes with NotHere, which is all that an older caller reads.
	Draining bool `json:"draining,omitempty"`
	// Detail is the whole error, for the operator.
	Detail string `json:"detail"`
}

// FailureOf returns nil for nil.
func FailureOf(err error) *Failure {
	if err == nil {
		return nil
	}
	shown, _ := errors.AsType[*sandbox.Error](err)
	return &Failure{Shown: shown, NotHere: errors.Is(err, sandbox.ErrNotHere), Draining: errors.Is(err, ErrDraining), Detail: err.Error()}
}

// Err undoes [FailureOf].
func (f *Failure) Err() error {
	switch {
	case f == nil:
		return nil
	case f.Draining && f.Shown != nil:
		return errors.Join(f.Shown, ErrDraining)
	case f.NotHere:
		return sandbox.ErrNotHere
	case f.Shown != nil:
		return f.Shown
	default:
		return errors.New(f.Detail)
	}
}

// from is Err, with the node's name in the detail.
func (f *Failure) from(node string) error {
	f.Detail = "node " + node + ": " + f.Detail
	return f.Err()
}

func encodeValue(value any) (string, error) {
	data, err := json.Marshal(value)
	return base64.StdEncoding.EncodeToString(data), err
}

func decodeValue(text string, into any) error {
	return json.NewDecoder(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text))).Decode(into)
}

// Call names a call that takes an In and gives an Out.
type Call[In, Out any] string

// Upload is a [Call] that also takes content.
type Upload[In, Out any] string

// Download names a call that takes an In and gives content.
type Download[In any] string

// Stream is a [Call] after which both ends have a connection. The caller speaks first.
type Stream[In, Out any] string
