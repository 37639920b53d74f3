package catalog

import (
	"context"
	"database/sql"
	"time"
)

// NodeRecord is a node's standing in a cluster.
type NodeRecord struct {
	ID string
	// Term grows whenever the node joins.
	Term int64
	// Lost is set from when its sandboxes may be taken from it until it joins again.
	Lost bool
}

// JoinNode begins a node's next term. From its return nothing more is taken
// from the node, and for hold it can't be declared lost.
func (c *Catalog) JoinNode(ctx context.Context, id string, hold time.Duration) (term int64, err error) {
	err = c.direct.row(ctx, `INSERT INTO nodes AS n (id, term, held_until, lost) VALUES ($1, 1, `+c.engine.now()+` + $2, 0)
		ON CONFLICT (id) DO UPDATE SET term = n.term + 1, held_until = excluded.held_until, lost = 0 RETURNING term`, id, int64(hold)).Scan(&term)
	return term, err
}

// HoldNode keeps a node from being declared lost for hold, and reports whether it was in time.
func (c *Catalog) HoldNode(ctx context.Context, id string, hold time.Duration) (bool, error) {
	held, err := c.direct.exec(ctx, `UPDATE nodes SET held_until = `+c.engine.now()+` + $2 WHERE id = $1 AND lost = 0`, id, int64(hold))
	return held > 0, err
}

// LoseNode declares a node lost, unless it is held or has joined again since it was read.
func (c *Catalog) LoseNode(ctx context.Context, node NodeRecord) (bool, error) {
	lost, err := c.direct.exec(ctx, `UPDATE nodes SET lost = 1 WHERE id = $1 AND term = $2 AND held_until < `+c.engine.now(), node.ID, node.Term)
	return lost > 0, err
}

// holdLost reports whether a node is lost. Writing its row keeps it from joining until the transaction ends.
func holdLost(ctx context.Context, tx session, node string) (bool, error) {
	lost, err := tx.exec(ctx, `UPDATE nodes SET lost = 1 WHERE id = $1 AND lost = 1`, node)
	return lost > 0, err
}

// Nodes returns the nodes that are not lost, and the lost ones that still have sandboxes, or volumes with a snapshot.
func (c *Catalog) Nodes(ctx context.Context) ([]NodeRecord, error) {
	return scanAll(ctx, c.reader, func(rows *sql.Rows, n *NodeRecord) error { return rows.Scan(&n.ID, &n.Term, &n.Lost) },
		`SELECT id, term, lost FROM nodes WHERE lost = 0 OR EXISTS (SELECT 1 FROM sandboxes WHERE node = nodes.id)
			OR EXISTS (SELECT 1 FROM volumes v JOIN volume_snapshots s ON s.volume_id = v.id WHERE v.node = nodes.id) ORDER BY id`)
}
