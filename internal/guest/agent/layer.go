package agent

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/guest/wire"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// maxScanBytes bounds a scan, whose paths a caller may hold in memory.
const maxScanBytes = 1 << 30

// ScanEntry is the metadata of one file of the root file system.
type ScanEntry = wire.ScanEntry

// Scan calls visit for every file of the root file system, in lexical order
// within each directory and depth first. It leaves out "/", sockets, other
// mounts and their mount points, and the files that activation writes.
func (c *Client) Scan(ctx context.Context, visit func(ScanEntry) error) error {
	return c.scan(ctx, &request{op: wire.OpScan, use: once}, visit)
}

// ScanChanges is [Client.Scan] for the files that scope reaches and that differ from the template or hold
// such files. It marks what is gone with [wire.ModeRemoved]. An agent of release f4e83df answers unsupported.
func (c *Client) ScanChanges(ctx context.Context, scope wire.Scope, visit func(ScanEntry) error) error {
	return c.scan(ctx, &request{op: wire.OpScanChanges, args: scope, use: once}, visit)
}

func (c *Client) scan(ctx context.Context, req *request, visit func(ScanEntry) error) error {
	ctx, cancel := context.WithTimeout(ctx, slowFactor*c.timeout)
	defer cancel()
	k, err := c.open(ctx, req, nil)
	if err != nil {
		return err
	}
	data := c.download(ctx, k, maxScanBytes)
	defer data.Close()
	records := bufio.NewReaderSize(budget.NewReader(ctx, data, decodedSize), wire.ChunkSize)
	for count := 1; ; count++ {
		entry, err := wire.ReadScanEntry(records)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return explain(ctx, err)
		case !cleanAbsolute(entry.Path) || entry.Path == "/" || entry.Size < 0:
			return explain(ctx, wire.Malformed("an impossible file"))
		case count > wire.MaxScanEntries:
			return sandbox.Errorf(sandbox.CodeTooLarge, "the sandbox has more than %d files", wire.MaxScanEntries)
		}
		if err := visit(entry); err != nil {
			return err
		}
	}
}

// Pack returns a tar of the given absolute paths, in their order and without
// descending into directories. Names have no leading slash. It keeps numeric
// owners, modes, times, hard links, devices and extended attributes, and leaves
// out the paths that no longer exist. The guest wrote the tar, so it can't be trusted.
func (c *Client) Pack(ctx context.Context, paths []string) (io.ReadCloser, error) {
	if len(paths) > wire.MaxScanEntries {
		return nil, sandbox.Errorf(sandbox.CodeTooLarge, "a layer can't have more than %d files", wire.MaxScanEntries)
	}
	var names bytes.Buffer
	for _, path := range paths {
		if !cleanAbsolute(path) || len(path) > wire.MaxDeepPath {
			return nil, invalid("%.200q is not a clean absolute path", path)
		}
		names.WriteString(path)
		names.WriteByte(0)
	}
	k, err := c.upload(ctx, request{op: wire.OpPack, use: once}, &names, nil)
	if err != nil {
		return nil, err
	}
	return c.download(ctx, k, maxArchiveBytes), nil
}

// ApplyLayer unpacks an uncompressed OCI layer over the root file system, with
// its whiteouts, owners, links, devices and extended attributes. Links among an
// entry's parents are followed, inside the sandbox.
func (c *Client) ApplyLayer(ctx context.Context, layer io.Reader) error {
	return c.put(ctx, request{op: wire.OpApplyLayer, use: once, wait: slowReply}, layer, nil)
}
