package oci_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/sync/errgroup"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/layerstore"
	"github.com/brig-sandbox/brig/internal/template/oci"
)

// tokenRegistry has no passwords, as Azure's has none after `az acr login`. It counts pulls as Docker Hub does.
type tokenRegistry struct {
	host, ref string
	pulls     atomic.Int32
	manifests *oci.Manifests
}

func newTokenRegistry(t *testing.T) *tokenRegistry {
	r := &tokenRegistry{manifests: oci.NewManifests()}
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch {
		case request.URL.Path == "/token" && request.PostFormValue("refresh_token") == "identity":
			fmt.Fprint(w, `{"access_token": "access"}`)
		case request.Header.Get("Authorization") != "Bearer access":
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+request.Host+`/token",service="tests"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/manifests/") {
				r.pulls.Add(1)
			}
			images.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(server.Close)
	r.host = server.Listener.Addr().String()
	r.ref = r.host + "/team/app:latest"
	return r
}

func (r *tokenRegistry) push(t *testing.T, layers int64) {
	t.Helper()
	image, err := random.Image(16, layers)
	if err != nil {
		t.Fatal(err)
	}
	tag, err := name.NewTag(r.ref)
	if err != nil {
		t.Fatal(err)
	}
	if err := remote.Write(tag, image, remote.WithAuth(&authn.Bearer{Token: "access"})); err != nil {
		t.Fatal(err)
	}
}

func (r *tokenRegistry) pull(t *testing.T, login sandbox.RegistryCredential) (*oci.Image, error) {
	login.Registry = r.host
	return oci.Puller{
		Transport: http.DefaultTransport, Credentials: []sandbox.RegistryCredential{login}, Manifests: r.manifests,
		Retrying: func(err error) { t.Error(err) },
	}.Pull(t.Context(), r.ref)
}

func TestAnUnchangedImageCountsAsOnePull(t *testing.T) {
	r := newTokenRegistry(t)
	for version := range 2 {
		r.push(t, int64(version+1))
		for _, login := range []sandbox.RegistryCredential{{IdentityToken: "identity"}, {RegistryToken: "access"}} {
			image, err := r.pull(t, login)
			if err != nil || len(image.Layers) != version+1 {
				t.Fatalf("with %+v, version %d is %+v: %v", login, version, image, err)
			}
		}
		if pulls := int(r.pulls.Load()); pulls != version+1 {
			t.Errorf("%d versions took %d pulls", version+1, pulls)
		}
	}
	if _, err := r.pull(t, sandbox.RegistryCredential{IdentityToken: "another"}); sandbox.CodeOf(err) != sandbox.CodeForbidden {
		t.Errorf("a stranger's pull of a remembered image: %v", err)
	}
}

// counted is a registry with no logins, which counts the blobs that it sends, and can be made to refuse them.
type counted struct {
	host      string
	downloads atomic.Int32
	refusing  atomic.Bool
}

func newCounted(t *testing.T, image v1.Image, repositories ...string) *counted {
	r, images := new(counted), registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	layers, _ := image.Layers()
	digest, _ := layers[0].Digest()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if isLayer := strings.HasSuffix(request.URL.Path, digest.Hex); isLayer && r.refusing.Load() {
			w.WriteHeader(http.StatusForbidden)
			return
		} else if isLayer && request.Method == http.MethodGet {
			r.downloads.Add(1)
		}
		images.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	r.host = server.Listener.Addr().String()
	for _, repository := range repositories {
		tag, _ := name.NewTag(r.host + "/" + repository)
		if err := remote.Write(tag, image); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

// fetcher returns a function that pulls an image and its first layer, as a build does.
func fetcher(t *testing.T, mirrors ...oci.Mirror) func(ref string) error {
	store, _ := layerstore.Open(t.TempDir())
	puller := oci.Puller{Transport: http.DefaultTransport, Mirrors: mirrors, Manifests: oci.NewManifests(), Blobs: oci.NewBlobs(), Retrying: func(error) {}}
	return func(ref string) error {
		image, err := puller.Pull(t.Context(), ref)
		if err == nil {
			_, err = image.Layers[0].Fetch(t.Context(), store)
		}
		return err
	}
}

func TestBuildsPullALayerOnceIfTheirRegistryOffersIt(t *testing.T) {
	image, _ := random.Image(1<<20, 1)
	origin, liar, fetch := newCounted(t, image, "a", "b"), newCounted(t, image, "a"), fetcher(t)
	var builds errgroup.Group
	for _, repository := range []string{"a", "b", "a", "b"} {
		builds.Go(func() error { return fetch(origin.host + "/" + repository) })
	}
	if err := builds.Wait(); err != nil || origin.downloads.Load() != 1 {
		t.Errorf("four builds took %d downloads: %v", origin.downloads.Load(), err)
	}
	if err := fetch(liar.host + "/a"); err != nil || liar.downloads.Load() != 1 {
		t.Errorf("another registry was believed without its bytes: %v", err)
	}
	origin.refusing.Store(true)
	if err := fetch(origin.host + "/a"); sandbox.CodeOf(err) != sandbox.CodeForbidden {
		t.Errorf("a layer that the registry refuses: %v", err)
	}
}

func TestAMirrorIsAskedFirst(t *testing.T) {
	image, _ := random.Image(16, 1)
	origin, cache := newCounted(t, image, "both", "private"), newCounted(t, image, "proxy/both")
	mirror, err := oci.ParseMirror(origin.host + "=http://" + cache.host + "/proxy/")
	if err != nil {
		t.Fatal(err)
	}
	for i, c := range []struct {
		repository string
		refusing   bool
		downloads  [2]int32
	}{{"both", false, [2]int32{0, 1}}, {"private", false, [2]int32{1, 0}}, {"both", true, [2]int32{1, 0}}} {
		cache.refusing.Store(c.refusing)
		err := fetcher(t, mirror)(origin.host + "/" + c.repository)
		if got := [2]int32{origin.downloads.Swap(0), cache.downloads.Swap(0)}; err != nil || got != c.downloads {
			t.Errorf("case %d: the registry and its mirror sent %v layers: %v", i, got, err)
		}
	}
	for _, bad := range []string{"", "mirror.test", "=https://mirror.test", "https://user:secret@mirror.test", "ftp://mirror.test"} {
		if _, err := oci.ParseMirror(bad); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v", bad, err)
		}
	}
}
