// Package gnutar runs the host's tar, keeping owners, extended attributes and holes.
package gnutar

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/brig-sandbox/brig/internal/lib/hostcmd"
)

// Create writes an archive of members, which are passed to tar as arguments.
func Create(ctx context.Context, w io.Writer, members ...string) error {
	return run(ctx, nil, w, append([]string{"--create", "--format=posix", "--sparse"}, members...)...)
}

// Extract unpacks an archive that [Create] wrote into dir.
func Extract(ctx context.Context, r io.Reader, dir string) error {
	return run(ctx, r, nil, "--extract", "--directory", dir)
}

func run(ctx context.Context, in io.Reader, out io.Writer, args ...string) error {
	var stderr bytes.Buffer
	tar := hostcmd.Command(ctx, "tar", append([]string{"--file", "-", "--numeric-owner", "--xattrs", "--xattrs-include=*"}, args...)...)
	tar.Stdin, tar.Stdout, tar.Stderr = in, out, &stderr
	if err := tar.Run(); err != nil {
		return fmt.Errorf("tar: %w: %.1000s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}
