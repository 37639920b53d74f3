package oci

import (
	"errors"
	"net/url"
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// Mirror is a registry that is asked first, with no credentials, for another's images.
type Mirror struct {
	of     string
	host   name.Registry
	prefix string
}

// ParseMirror reads [REGISTRY=]URL. The registry defaults to Docker Hub, and the URL's path goes before each image's name.
func ParseMirror(setting string) (Mirror, error) {
	mirrored, address, named := strings.Cut(setting, "=")
	if !named {
		mirrored, address = name.DefaultRegistry, setting
	}
	of, err := name.NewRegistry(strings.ToLower(mirrored), name.StrictValidation)
	at, urlErr := url.Parse(address)
	if err != nil || urlErr != nil || at.Scheme != "http" && at.Scheme != "https" || at.Host == "" || at.User != nil || at.RawQuery != "" {
		return Mirror{}, errors.New("a mirror is [REGISTRY=]URL, with an http or https URL that has no password")
	}
	var options []name.Option
	if at.Scheme == "http" {
		options = append(options, name.Insecure)
	}
	host, err := name.NewRegistry(at.Host, options...)
	return Mirror{of.RegistryStr(), host, strings.Trim(at.Path, "/")}, err
}

// reference returns what the mirror calls an image, or nil if it is not one of the mirror's.
func (m Mirror) reference(image name.Reference) name.Reference {
	repository := "/" + image.Context().RepositoryStr()
	if image.Context().RegistryStr() != m.of || path.Clean(repository) != repository {
		return nil
	}
	mirrored := m.host.Repo(m.prefix, repository[1:])
	if _, pinned := image.(name.Digest); pinned {
		return mirrored.Digest(image.Identifier())
	}
	return mirrored.Tag(image.Identifier())
}
