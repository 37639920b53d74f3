package catalog

import (
	"context"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// matchBatch is how many records SandboxesMatching reads at a time, once a first page was not enough.
const matchBatch = 1000

// SandboxesMatching is [Catalog.Sandboxes] with one more condition, which no
// column holds. It decodes every record that q selects until the page is full.
func (c *Catalog) SandboxesMatching(ctx context.Context, q sandbox.Query, match func(sandbox.Sandbox) bool) (sandbox.Page[sandbox.Sandbox], error) {
	var found sandbox.Page[sandbox.Sandbox]
	limit := q.Limit
	if limit > 0 {
		q.Limit++ // One more match shows that there is a next page.
	}
	for {
		batch, err := c.Sandboxes(ctx, q)
		if err != nil {
			return sandbox.Page[sandbox.Sandbox]{}, err
		}
		for _, sb := range batch.Items {
			if !match(sb) {
				continue
			}
			if limit > 0 && len(found.Items) == limit {
				last := found.Items[limit-1]
				found.Next = cursorAfter(last.CreatedAt, last.ID)
				return found, nil
			}
			found.Items = append(found.Items, sb)
		}
		if batch.Next == "" {
			return found, nil
		}
		q.Cursor, q.Limit = batch.Next, matchBatch
	}
}
