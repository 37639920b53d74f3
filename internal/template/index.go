package template

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

// markInterval is how often the use of an image is told to the other processes that share the catalog.
const markInterval = 10 * time.Minute

// Index is the part of a [Store] that needs only the catalog, and so all that a
// control plane has. It is safe for concurrent use.
type Index struct {
	catalog *catalog.Catalog
	builtin func(ctx context.Context, name string) (sandbox.Tag, error)

	// collecting is held for writing while images are deleted, and for reading
	// from finding an image to noting its use.
	collecting sync.RWMutex

	imagesMu sync.Mutex
	images   map[string]usedImage // guarded by imagesMu
	swept    time.Time            // guarded by imagesMu
	holds    map[*time.Time]bool  // guarded by imagesMu
}

type usedImage struct {
	image        sandbox.Image
	used, marked time.Time
}

// NewIndex returns an index that calls builtin for the version of a built-in template.
func NewIndex(records *catalog.Catalog, builtin func(ctx context.Context, name string) (sandbox.Tag, error)) *Index {
	return &Index{catalog: records, builtin: builtin, images: map[string]usedImage{}, holds: map[*time.Time]bool{}}
}

// Image returns the image with the digest, and keeps it from collection for a while. The caller must not change it.
func (x *Index) Image(ctx context.Context, digest string) (sandbox.Image, error) {
	x.collecting.RLock()
	defer x.collecting.RUnlock()
	x.imagesMu.Lock()
	known, ok := x.images[digest]
	if ok {
		known.used = time.Now()
		x.images[digest] = known
	}
	x.imagesMu.Unlock()
	if ok && (!x.catalog.Shared() || time.Since(known.marked) < markInterval) {
		return known.image, nil
	}
	image, err := x.catalog.Image(ctx, digest)
	if err == nil && x.catalog.Shared() {
		err = x.mark(ctx, image)
	} else if err == nil {
		x.remember(image)
	}
	return image, err
}

// mark stores an image, and its use. x.collecting must be held.
func (x *Index) mark(ctx context.Context, image sandbox.Image) error {
	err := x.catalog.PutImage(ctx, image, time.Now())
	if err == nil {
		x.remember(image)
	}
	return err
}

func (x *Index) remember(image sandbox.Image) {
	x.imagesMu.Lock()
	defer x.imagesMu.Unlock()
	x.images[image.Digest] = usedImage{image, time.Now(), time.Now()}
	// A control plane never collects, which is when a node forgets.
	if x.catalog.Shared() && time.Since(x.swept) > sharedGrace {
		maps.DeleteFunc(x.images, func(_ string, known usedImage) bool { return known.used.Before(x.swept) })
		x.swept = time.Now()
	}
}

// usedSince returns the images that have been asked for since a time, and forgets the others.
func (x *Index) usedSince(since time.Time) []string {
	x.imagesMu.Lock()
	defer x.imagesMu.Unlock()
	maps.DeleteFunc(x.images, func(_ string, known usedImage) bool { return known.used.Before(since) })
	return slices.Collect(maps.Keys(x.images))
}

// Hold keeps this process's collection from all that is stored or asked for from now until release is called.
func (x *Index) Hold() (release func()) {
	since := time.Now()
	x.imagesMu.Lock()
	defer x.imagesMu.Unlock()
	x.holds[&since] = true
	return func() {
		x.imagesMu.Lock()
		defer x.imagesMu.Unlock()
		delete(x.holds, &since)
	}
}

// heldSince returns when the oldest hold began, or latest if that is earlier.
func (x *Index) heldSince(latest time.Time) time.Time {
	x.imagesMu.Lock()
	defer x.imagesMu.Unlock()
	for since := range x.holds {
		if since.Before(latest) {
			latest = *since
		}
	}
	return latest
}
