package oci

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/brig-sandbox/brig/internal/lib/version"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
)

// retryDelays are the waits between attempts at what a registry may do better next time.
var retryDelays = []time.Duration{250 * time.Millisecond, time.Second, 4 * time.Second}

// stallTimeout ends an attempt that has received nothing for this long.
const stallTimeout = time.Minute

var errStalled = errors.New("it sent nothing for a minute")

// Puller pulls images for one build.
type Puller struct {
	// Transport makes every connection, redirects and token requests included.
	Transport   http.RoundTripper
	Credentials []sandbox.RegistryCredential
	Mirrors     []Mirror
	Manifests   *Manifests
	Blobs       *Blobs
	// Retrying is told of each failure that will be tried again, or elsewhere.
	Retrying func(error)

	noRetries bool
}

// Registry returns the host of an image reference, or says why it is not one.
func Registry(ref string) (string, error) {
	parsed, err := parseReference(ref)
	if err != nil {
		return "", err
	}
	return parsed.Context().RegistryStr(), nil
}

func parseReference(ref string) (name.Reference, error) {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "%.200q is not an image reference", ref).
			WithHint("Write it in lower case as [registry/]name[:tag][@digest], with no scheme.")
	}
	return parsed, nil
}

// Pull reads the manifest and configuration of the image that ref names now.
func (p Puller) Pull(ctx context.Context, ref string) (*Image, error) {
	parsed, err := parseReference(ref)
	if err != nil {
		return nil, err
	}
	var found manifest
	sources, err := p.firstOf(ctx, p.sources(parsed), func(from source) error {
		return from.retry(ctx, from.image, func(options []remote.Option, _ func()) (err error) {
			found, err = p.Manifests.get(from.image, options)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	var layers []Layer
	for _, blob := range found.layers {
		layers = append(layers, Layer{Size: blob.size, fetch: func(ctx context.Context, store *layerstore.Store) (layer sandbox.Layer, err error) {
			_, err = p.firstOf(ctx, sources, func(from source) (err error) {
				layer, err = from.fetch(ctx, from.image, blob.digest, store)
				return err
			})
			return layer, err
		}})
	}
	return newImage(found.config, layers)
}

// source is one place that has an image, and the puller for it.
type source struct {
	Puller
	image name.Reference
}

// sources returns an image's mirrors, and then its own registry.
func (p Puller) sources(image name.Reference) (sources []source) {
	anonymous := p
	anonymous.Credentials, anonymous.noRetries = nil, true
	for _, mirror := range p.Mirrors {
		if mirrored := mirror.reference(image); mirrored != nil {
			sources = append(sources, source{anonymous, mirrored})
		}
	}
	return append(sources, source{p, image})
}

// firstOf tries each source until one succeeds, and returns that one and those after it.
func (p Puller) firstOf(ctx context.Context, sources []source, try func(source) error) ([]source, error) {
	for ; ; sources = sources[1:] {
		err := try(sources[0])
		if err == nil || len(sources) == 1 || ctx.Err() != nil {
			return sources, err
		}
		p.Retrying(err)
	}
}

// download gives a blob to consume, again after each failure to read it.
func (p Puller) download(ctx context.Context, image name.Reference, blob name.Digest, consume func(io.Reader) error) error {
	var consumeErr error
	err := p.retry(ctx, image, func(options []remote.Option, alive func()) error {
		layer, err := remote.Layer(blob, options...)
		if err != nil {
			return err
		}
		body, err := layer.Compressed()
		if err != nil {
			return err
		}
		defer body.Close()
		download := &watchedReader{r: body, alive: alive}
		// Only a failure to read is the registry's.
		consumeErr = consume(download)
		return download.err
	})
	if err != nil {
		return err
	}
	return consumeErr
}

type watchedReader struct {
	r     io.Reader
	alive func()
	err   error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.r.Read(p)
	w.alive()
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}

// retry runs attempt until it succeeds or fails for good. The attempt calls alive as it makes progress.
func (p Puller) retry(ctx context.Context, image name.Reference, attempt func(options []remote.Option, alive func()) error) error {
	for tries := 0; ; tries++ {
		attemptCtx, cancel := context.WithCancelCause(ctx)
		stall := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
		err := attempt([]remote.Option{
			remote.WithContext(attemptCtx), remote.WithTransport(p.Transport), remote.WithAuth(p.auth(image)),
			remote.WithPlatform(platform), remote.WithUserAgent("brig/" + version.Version),
			// The library's own retries don't cover a broken download, so this loop does them all.
			remote.WithRetryStatusCodes(), remote.WithRetryPredicate(func(error) bool { return false }),
		}, func() { stall.Reset(stallTimeout) })
		stall.Stop()
		if err != nil && attemptCtx.Err() != nil {
			err = context.Cause(attemptCtx)
		}
		cancel(nil)
		if err == nil || ctx.Err() != nil {
			return err
		}
		failure := explain(image, err)
		if failure.Code != sandbox.CodeUnavailable || tries == len(retryDelays) || p.noRetries {
			return failure
		}
		p.Retrying(failure)
		select {
		case <-time.After(retryDelays[tries]):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (p Puller) auth(image name.Reference) authn.Authenticator {
	for _, credential := range p.Credentials {
		// Parsing gives a registry with several spellings its usual one.
		registry, err := name.NewRegistry(credential.Registry)
		if err == nil && registry.RegistryStr() == image.Context().RegistryStr() {
			return authn.FromConfig(authn.AuthConfig{
				Username: credential.Username, Password: credential.Password,
				IdentityToken: credential.IdentityToken, RegistryToken: credential.RegistryToken,
			})
		}
	}
	return authn.Anonymous
}

// explain words a failure as the registry's. It is unavailable only if trying again may help.
func explain(image name.Reference, err error) *sandbox.Error {
	registry := image.Context().RegistryStr()
	if known, ok := errors.AsType[*sandbox.Error](err); ok {
		return sandbox.Errorf(known.Code, "registry %s: %s", registry, known.Message).WithHint("%s", known.Hint)
	}
	answer, ok := errors.AsType[*transport.Error](err)
	switch {
	case !ok && strings.Contains(err.Error(), "no child with platform"):
		return sandbox.Errorf(sandbox.CodeUnsupported, "registry %s has no %s for %s", registry, image, platform)
	case !ok && errors.Is(err, remote.ErrSchema1):
		return sandbox.Errorf(sandbox.CodeUnsupported, "registry %s has %s only in Docker's retired schema 1", registry, image)
	case !ok:
		return sandbox.Errorf(sandbox.CodeUnavailable, "registry %s failed while serving %s: %.500v", registry, image, err)
	case answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden:
		return sandbox.Errorf(sandbox.CodeForbidden, "registry %s denied access to %s (HTTP %d)", registry, image, answer.StatusCode).
			WithHint("Check the image's name, and give credentials for that registry.")
	case answer.StatusCode == http.StatusNotFound:
		return sandbox.Errorf(sandbox.CodeNotFound, "registry %s does not have %s: %.500v", registry, image, answer).
			WithHint("Check the image's name and tag.")
	}
	code := sandbox.CodeInvalid
	if status := answer.StatusCode; status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		code = sandbox.CodeUnavailable
	}
	return sandbox.Errorf(code, "registry %s answered HTTP %d for %s: %.500v", registry, answer.StatusCode, image, answer)
}
