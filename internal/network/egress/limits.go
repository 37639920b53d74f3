package egress

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// maxConnections bounds each of a sandbox's connections to the gateway, its
	// inspected requests in progress, and the connections kept for those.
	maxConnections = 1024
	// reservedConnections of each are left to a sandbox when others have spent the budget.
	reservedConnections = 16
	// filesPerConnection is two sockets, and two pipes to splice with.
	filesPerConnection = 6
)

// connectionPool keeps all sandboxes together from using up the server's descriptors.
type connectionPool struct {
	limit int64
	used  atomic.Int64
}

// connectionBudget returns how many connections half of the process's descriptors are enough for.
func connectionBudget() (int64, error) {
	var files unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	return int64(files.Cur / 2 / filesPerConnection), err
}

// counter counts one kind of thing that a sandbox has open.
type counter struct {
	n      atomic.Int32
	shared *connectionPool
}

func (c *counter) acquire() error {
	n := c.n.Add(1)
	total := c.shared.used.Add(1)
	if n <= reservedConnections || n <= maxConnections && total <= c.shared.limit {
		return nil
	}
	c.release()
	reason := fmt.Sprintf("the sandbox has %d connections or requests open", n-1)
	if n <= maxConnections {
		reason += ", and the host has no more to give"
	}
	return &refusal{rule: "connection limit", reason: reason}
}

func (c *counter) release() {
	c.n.Add(-1)
	c.shared.used.Add(-1)
}
