package node

import (
	"context"
	"time"

	"github.com/brig-sandbox/brig/internal/guest/layer"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// Every call to a driver, a guest or a store has one of these deadlines. Those
// on a guest are multiplied by its driver's slowdown.
const (
	// startTimeout bounds a boot or restore, until the agent answers.
	startTimeout = 2 * time.Minute
	// pingTimeout bounds one try at an agent that may not be listening yet.
	pingTimeout = time.Second
	// dialTimeout bounds a connection to an agent.
	dialTimeout = 20 * time.Second
	// adoptTimeout is how long an adoption waits for a runtime's answer. It is not multiplied: the supervisor does what is left.
	adoptTimeout = 2 * time.Second
	// controlTimeout bounds a driver's Freeze, Thaw, Destroy and Remove.
	controlTimeout = 30 * time.Second
	sweepTimeout   = 10 * time.Minute
	// flushTimeout bounds the wait for a VM to write its cached changes. One
	// that is past its deadline gets overdueFlushTimeout.
	flushTimeout        = 30 * time.Second
	overdueFlushTimeout = 2 * time.Second
	// overdueExportTimeout is how long a guest may run past its deadline to export its files.
	overdueExportTimeout = time.Minute
	// imageTimeout bounds making, fetching or sharing a root image or a runtime's build.
	imageTimeout = 30 * time.Minute
	// collectTimeout bounds a collection of the snapshot store, with the tidying around it.
	collectTimeout = time.Hour

	// callGrace is how long a pause waits for calls that it would break.
	callGrace = 2 * time.Second
	// preemptGrace is how long a delete or a fence waits for the operation in progress before it aborts it.
	preemptGrace = 2 * time.Second
	// outgrownGrace is the same for a disk that grows when it may not.
	outgrownGrace = 100 * time.Millisecond
	// overdueGrace is the same for a deadline, and closeGrace for [Node.Close].
	overdueGrace = 10 * time.Second
	closeGrace   = 10 * time.Second
)

// copyTimeout bounds the writing or reading of a snapshot: five minutes, and a second for every 2 MiB.
func copyTimeout(bytes int64) time.Duration {
	return 5*time.Minute + time.Duration(bytes>>21)*time.Second
}

// imagesWithTimeout gives every call that can wait [imageTimeout].
type imagesWithTimeout struct{ Images }

func (i imagesWithTimeout) Image(ctx context.Context, digest string) (sandbox.Image, error) {
	ctx, cancel := context.WithTimeout(ctx, imageTimeout)
	defer cancel()
	return i.Images.Image(ctx, digest)
}

func (i imagesWithTimeout) Root(ctx context.Context, imageDigest string) (sandbox.Root, error) {
	ctx, cancel := context.WithTimeout(ctx, imageTimeout)
	defer cancel()
	return i.Images.Root(ctx, imageDigest)
}

func (i imagesWithTimeout) FindRoot(ctx context.Context, rootDigest string) (sandbox.Root, error) {
	ctx, cancel := context.WithTimeout(ctx, imageTimeout)
	defer cancel()
	return i.Images.FindRoot(ctx, rootDigest)
}

func (i imagesWithTimeout) ShareRoot(ctx context.Context, rootDigest string) error {
	ctx, cancel := context.WithTimeout(ctx, imageTimeout)
	defer cancel()
	return i.Images.ShareRoot(ctx, rootDigest)
}

func (i imagesWithTimeout) Files(ctx context.Context, imageDigest, rootDigest string) (*layer.Template, error) {
	ctx, cancel := context.WithTimeout(ctx, imageTimeout)
	defer cancel()
	return i.Images.Files(ctx, imageDigest, rootDigest)
}
