package cli

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// imageReferences finds the images that a Dockerfile names without a variable.
var imageReferences = regexp.MustCompile(`(?im)(?:^\s*from\s+(?:--\S+\s+)*|\bfrom=)([\w.:/@-]+)(?:[\s,]|$)`)

// registryCredentials returns those in BRIG_REGISTRY_AUTH, then those that
// Docker has stored for the registries that req names, and for no other.
func registryCredentials(req v1.BuildRequest) ([]v1.RegistryCredential, error) {
	var credentials []v1.RegistryCredential
	var seen []string
	for _, entry := range strings.Fields(os.Getenv("BRIG_REGISTRY_AUTH")) {
		registry, login, _ := strings.Cut(entry, "=")
		user, password, ok := strings.Cut(login, ":")
		if !ok || registry == "" {
			return nil, errors.New("BRIG_REGISTRY_AUTH must look like REGISTRY=USER:PASSWORD")
		}
		credentials = append(credentials, v1.RegistryCredential{Registry: registry, Username: user, Password: password})
		seen = append(seen, registry)
	}
	images := []string{req.From.Image}
	for _, match := range imageReferences.FindAllStringSubmatch(req.Dockerfile, -1) {
		// A bare word is more likely a stage or a template.
		if strings.ContainsAny(match[1], ":/") {
			images = append(images, match[1])
		}
	}
	for _, image := range images {
		ref, err := name.ParseReference(image)
		if err != nil || slices.Contains(seen, ref.Context().RegistryStr()) {
			continue
		}
		registry := ref.Context().RegistryStr()
		seen = append(seen, registry)
		login, err := dockerLogin(ref.Context())
		if err != nil {
			// The image may well be public.
			fmt.Fprintf(os.Stderr, "brig: going without Docker's credentials for %s: %v\n", registry, err)
		} else if login.Password != "" || login.IdentityToken != "" || login.RegistryToken != "" {
			credentials = append(credentials, v1.RegistryCredential{
				Registry: registry, Username: login.Username, Password: login.Password,
				IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
			})
		}
	}
	return credentials, nil
}

func dockerLogin(repository name.Repository) (*authn.AuthConfig, error) {
	stored, err := authn.DefaultKeychain.Resolve(repository)
	if err != nil {
		return nil, err
	}
	return stored.Authorization()
}
