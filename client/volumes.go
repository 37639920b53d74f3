package client

import (
	"context"
	"io"
	"io/fs"
	"iter"
	"net/http"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// CreateVolume makes a volume: an empty one, or one with the files of a snapshot.
func (c *Client) CreateVolume(ctx context.Context, volume v1.CreateVolumeRequest) (*v1.Volume, error) {
	return call[v1.Volume](ctx, c, request{method: http.MethodPost, path: route("volumes"), body: volume})
}

// Volume returns a volume by its id or name.
func (c *Client) Volume(ctx context.Context, volume string) (*v1.Volume, error) {
	return call[v1.Volume](ctx, c, request{method: http.MethodGet, path: route("volumes", volume)})
}

// Volumes yields the team's volumes, newest first.
func (c *Client) Volumes(ctx context.Context) iter.Seq2[v1.Volume, error] {
	return list[v1.Volume](ctx, c, route("volumes"), nil)
}

// UpdateVolume changes a volume's quota.
func (c *Client) UpdateVolume(ctx context.Context, volume string, change v1.UpdateVolumeRequest) (*v1.Volume, error) {
	return call[v1.Volume](ctx, c, request{method: http.MethodPatch, path: route("volumes", volume), body: change, repeatable: true})
}

// DeleteVolume deletes a volume and its files. It fails with [v1.CodeConflict] while a sandbox mounts it.
func (c *Client) DeleteVolume(ctx context.Context, volume string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: route("volumes", volume)}, nil)
}

// SnapshotVolume takes a snapshot of a volume, and returns once it is durable.
func (c *Client) SnapshotVolume(ctx context.Context, volume string) (*v1.VolumeSnapshot, error) {
	return call[v1.VolumeSnapshot](ctx, c, request{method: http.MethodPost, path: route("volumes", volume, "snapshots")})
}

// VolumeSnapshots returns a volume's snapshots, newest first.
func (c *Client) VolumeSnapshots(ctx context.Context, volume string) ([]v1.VolumeSnapshot, error) {
	return Collect(list[v1.VolumeSnapshot](ctx, c, route("volumes", volume, "snapshots"), nil))
}

// DeleteVolumeSnapshot deletes the volume snapshot that has the id.
func (c *Client) DeleteVolumeSnapshot(ctx context.Context, snapshot string) error {
	return c.remove(ctx, request{path: route("volume-snapshots", snapshot)}, v1.CodeSnapshotNotFound)
}

// VolumeFiles is a volume's files, reached without a sandbox. Paths start at
// the top of the volume. Its methods do what those of [Files] do.
type VolumeFiles struct{ files Files }

// VolumeFiles returns the files of a volume.
func (c *Client) VolumeFiles(volume string) VolumeFiles {
	return VolumeFiles{Files{client: c, owner: route("volumes", volume)}}
}

// ReadFile returns all of a file.
func (v VolumeFiles) ReadFile(ctx context.Context, path string) ([]byte, error) {
	return v.files.ReadFile(ctx, path)
}

// OpenRange streams at most length bytes of a file from offset; a length of zero is all the rest.
func (v VolumeFiles) OpenRange(ctx context.Context, path string, offset, length int64) (io.ReadCloser, error) {
	return v.files.OpenRange(ctx, path, offset, length)
}

// Write durably replaces a file, and makes its parents. A zero perm keeps the old file's, or gives 0644.
func (v VolumeFiles) Write(ctx context.Context, path string, content io.Reader, perm fs.FileMode) (*v1.FileInfo, error) {
	return v.files.Write(ctx, path, content, perm)
}

// Stat describes a file.
func (v VolumeFiles) Stat(ctx context.Context, path string) (*v1.FileInfo, error) {
	return v.files.Stat(ctx, path)
}

// List describes what a directory holds, down to depth levels.
func (v VolumeFiles) List(ctx context.Context, path string, depth int) ([]v1.FileInfo, error) {
	return v.files.List(ctx, path, depth)
}

// Mkdir makes a directory and its parents, unless it exists.
func (v VolumeFiles) Mkdir(ctx context.Context, path string) (*v1.FileInfo, error) {
	return v.files.Mkdir(ctx, path)
}

// Remove removes a file, or a directory and all in it.
func (v VolumeFiles) Remove(ctx context.Context, path string) error { return v.files.Remove(ctx, path) }
