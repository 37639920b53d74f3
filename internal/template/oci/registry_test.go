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
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/brig-sandbox/brig/internal/sandbox"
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
