package local

import (
	"context"
	"io"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/node/transfer"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/archive"
)

// Transfer is a [control.Transfer].
type Transfer struct{ *transfer.Service }

// Import stores an archive as a snapshot.
func (t Transfer) Import(ctx context.Context, content io.Reader, team, name string, memory bool) (sandbox.Snapshot, error) {
	in, err := archive.NewReader(content)
	if err != nil {
		return sandbox.Snapshot{}, err
	}
	defer in.Close()
	if err := control.CheckArchive(in.Header); err != nil {
		return sandbox.Snapshot{}, err
	}
	return t.Service.Import(ctx, in, team, name, memory)
}
