// Package volumewire is how a sandbox asks its host for a volume's files.
//
// The guest sends a Request and waits for its Response. The host keeps nothing
// between requests, so the guest may repeat one on a new connection: after a
// snapshot, a fork or a restart of the server. Old snapshots hold old guests,
// so an operation or field may be added but never changed.
package volumewire

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
)

// Limits of one message.
const (
	MaxData     = 1 << 20
	MaxRequest  = 32 << 10
	MaxResponse = 4 << 20
)

// KeptDir, at the top of a volume, is where a guest keeps the files that were
// removed while open. Listings leave it out.
const KeptDir = ".brig-removed"

// Op is what a request asks for.
type Op string

// The operations. None follows a link at the end of its path.
const (
	OpStat     Op = "stat"     // gives Attr
	OpList     Op = "list"     // from the cookie in Offset; gives Entries, none at the end, and Next
	OpReadlink Op = "readlink" // gives the target as data
	OpRead     Op = "read"     // Size bytes at Offset; gives data
	OpUsage    Op = "usage"    // gives Used and Quota
	OpWrite    Op = "write"    // the data at Offset
	OpSync     Op = "sync"     // makes the file and its name durable
	OpChange   Op = "change"   // applies Change; gives Attr
	OpMake     Op = "make"     // a file, a directory or a link to Target, as Attr's Mode says; gives Attr
	OpRename   Op = "rename"   // to Target
	OpRemove   Op = "remove"   // a file, a link or an empty directory
)

// Name is a path or a part of one. It need not be UTF-8.
type Name string

// MarshalText encodes n as base64.
func (n Name) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, []byte(n)), nil
}

// UnmarshalText reverses MarshalText.
func (n *Name) UnmarshalText(text []byte) error {
	decoded, err := base64.StdEncoding.AppendDecode(nil, text)
	*n = Name(decoded)
	return err
}

// Time is a moment as Linux stores it.
type Time struct {
	Sec  int64  `json:"s"`
	Nsec uint32 `json:"ns,omitempty"`
}

// Attr describes a file.
type Attr struct {
	// ID tells this file from others, including earlier ones at the same path.
	ID uint64 `json:"id,omitempty"`
	// Mode is Linux's: type and permissions.
	Mode  uint32 `json:"mode"`
	UID   uint32 `json:"uid"`
	GID   uint32 `json:"gid"`
	Size  int64  `json:"size,omitempty"`
	Atime Time   `json:"atime,omitzero"`
	Mtime Time   `json:"mtime,omitzero"`
	Ctime Time   `json:"ctime,omitzero"`
}

// Change holds the attributes to set. Nil leaves one as it is.
type Change struct {
	Mode  *uint32 `json:"mode,omitempty"`
	UID   *uint32 `json:"uid,omitempty"`
	GID   *uint32 `json:"gid,omitempty"`
	Size  *int64  `json:"size,omitempty"`
	Atime *Time   `json:"atime,omitempty"`
	Mtime *Time   `json:"mtime,omitempty"`
}

// Request is one operation on one path, which is relative to the volume.
type Request struct {
	Op   Op   `json:"op"`
	Path Name `json:"path"`
	// ID, if set, makes the request fail with ESTALE unless Path is still that file.
	ID     uint64 `json:"id,omitempty"`
	Target Name   `json:"target,omitempty"`
	// Keep, for a rename, is a free path that the replaced file moves to.
	Keep      Name   `json:"keep,omitempty"`
	NoReplace bool   `json:"no_replace,omitempty"`
	Offset    int64  `json:"offset,omitempty"`
	Size      int    `json:"size,omitempty"`
	Attr      Attr   `json:"attr,omitzero"`
	Change    Change `json:"change,omitzero"`
}

// Entry is one name in a directory.
type Entry struct {
	Name Name   `json:"name"`
	ID   uint64 `json:"id"`
	Mode uint32 `json:"mode"`
}

// Response is the outcome of a Request.
type Response struct {
	// Errno is Linux's error number, or zero.
	Errno   uint32  `json:"errno,omitempty"`
	Attr    Attr    `json:"attr,omitzero"`
	Entries []Entry `json:"entries,omitempty"`
	Next    int64   `json:"next,omitempty"`
	Used    int64   `json:"used,omitempty"`
	Quota   int64   `json:"quota,omitempty"`
}

// Write sends a message: the lengths of its two parts, head as JSON, and data.
func Write(w io.Writer, head any, data []byte) error {
	encoded, err := json.Marshal(head)
	if err != nil {
		return err
	}
	start := binary.BigEndian.AppendUint32(make([]byte, 0, 8+len(encoded)), uint32(len(encoded)))
	start = binary.BigEndian.AppendUint32(start, uint32(len(data)))
	parts := net.Buffers{append(start, encoded...)}
	if len(data) > 0 {
		parts = append(parts, data)
	}
	_, err = parts.WriteTo(w)
	return err
}

// Read receives a message whose head is at most maxHead bytes, and returns its data.
func Read(r io.Reader, head any, maxHead uint32) ([]byte, error) {
	var lengths [8]byte
	if _, err := io.ReadFull(r, lengths[:]); err != nil {
		return nil, err
	}
	headSize, dataSize := binary.BigEndian.Uint32(lengths[:4]), binary.BigEndian.Uint32(lengths[4:])
	if headSize > maxHead || dataSize > MaxData {
		return nil, fmt.Errorf("a volume message of %d and %d bytes is too large", headSize, dataSize)
	}
	body := make([]byte, headSize+dataSize)
	if _, err := io.ReadFull(r, body); err != nil {
		return nil, err
	}
	return body[headSize:], json.Unmarshal(body[:headSize], head)
}
