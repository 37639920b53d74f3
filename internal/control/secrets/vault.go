// Package secrets keeps teams' secrets, encrypted. Only the egress gateway and builds read a value back.
package secrets

import (
	"context"
	"crypto/cipher"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/brig-sandbox/brig/internal/network/egress/policy"
	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

const (
	idPrefix      = "sec_"
	maxPerTeam    = 10000
	maxValueBytes = 64 << 10
	maxHosts      = 256
	maxLabels     = 64
	maxLabelBytes = 16 << 10
)

var validName = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}$`)

// Vault is the secrets of all teams. A ref is a secret's id, or its name in any case.
type Vault struct {
	catalog *catalog.Catalog
	cipher  cipher.AEAD
}

// Open returns the vault whose key is in keyFile, which it makes if there is none.
func Open(c *catalog.Catalog, keyFile string) (*Vault, error) {
	aead, err := openCipher(keyFile)
	if err != nil {
		return nil, err
	}
	return &Vault{catalog: c, cipher: aead}, nil
}

// Change sets parts of a secret. A nil field leaves its part as it is.
type Change struct {
	Value  *string
	Hosts  []string
	Labels map[string]string
}

// check validates c, and makes its hosts canonical.
func (c *Change) check() (err error) {
	if c.Value != nil && (strings.TrimSpace(*c.Value) == "" || len(*c.Value) > maxValueBytes) {
		return sandbox.Errorf(sandbox.CodeInvalid, "a secret's value is not blank and has at most %d bytes", maxValueBytes)
	}
	size := 0
	for name, value := range c.Labels {
		size += len(name) + len(value)
	}
	if len(c.Labels) > maxLabels || size > maxLabelBytes {
		return sandbox.Errorf(sandbox.CodeInvalid, "a secret has at most %d labels, of %d bytes in all", maxLabels, maxLabelBytes)
	}
	if len(c.Hosts) > maxHosts {
		return sandbox.Errorf(sandbox.CodeInvalid, "a secret names at most %d hosts", maxHosts)
	}
	c.Hosts = slices.Clone(c.Hosts)
	for i, host := range c.Hosts {
		if c.Hosts[i], err = policy.NamePattern(host); err != nil {
			return err
		}
	}
	return nil
}

func (v *Vault) apply(secret *catalog.SealedSecret, change Change) {
	secret.UpdatedAt = time.Now()
	if change.Value != nil {
		secret.Version++
		v.seal(secret, *change.Value)
	}
	if change.Hosts != nil {
		secret.Hosts = change.Hosts
	}
	if change.Labels != nil {
		secret.Labels = change.Labels
	}
}

// Create stores a new secret, whose name is kept in lower case.
func (v *Vault) Create(ctx context.Context, team, name string, content Change) (sandbox.Secret, error) {
	if !validName.MatchString(name) || strings.HasPrefix(strings.ToLower(name), idPrefix) {
		return sandbox.Secret{}, sandbox.Errorf(sandbox.CodeInvalid, "%.128q is not a name for a secret", name).
			WithHint("Use up to 128 letters, digits, dots, hyphens and underscores, and don't start with a dot, a hyphen or %s.", idPrefix)
	}
	if content.Value == nil {
		content.Value = new("")
	}
	if err := content.check(); err != nil {
		return sandbox.Secret{}, err
	}
	if len(content.Hosts) > 0 {
		if err := checkHeaderValue(name, *content.Value); err != nil {
			return sandbox.Secret{}, err
		}
	}
	secret := catalog.SealedSecret{Secret: sandbox.Secret{ID: sandbox.NewID(idPrefix), Team: team, Name: strings.ToLower(name)}}
	v.apply(&secret, content)
	secret.CreatedAt = secret.UpdatedAt
	return secret.Secret, v.catalog.CreateSecret(ctx, secret, maxPerTeam)
}

// Update changes a secret. The next request that needs it gets the new value.
func (v *Vault) Update(ctx context.Context, team, ref string, change Change) (sandbox.Secret, error) {
	if err := change.check(); err != nil {
		return sandbox.Secret{}, err
	}
	if err := v.checkBinding(ctx, team, ref, change); err != nil {
		return sandbox.Secret{}, err
	}
	secret, err := v.catalog.UpdateSecret(ctx, team, strings.ToLower(ref), func(s *catalog.SealedSecret) { v.apply(s, change) })
	return secret.Secret, err
}

// checkBinding refuses a change that would leave a secret bound to hosts, with a value that no header can hold.
func (v *Vault) checkBinding(ctx context.Context, team, ref string, change Change) error {
	if change.Value == nil && len(change.Hosts) > 0 {
		return v.CheckHeader(ctx, team, ref)
	}
	old, err := v.Get(ctx, team, ref)
	if bound := len(change.Hosts) > 0 || change.Hosts == nil && len(old.Hosts) > 0; err != nil || change.Value == nil || !bound {
		return err
	}
	return checkHeaderValue(old.Name, *change.Value)
}

// CheckHeader fails if no header can hold a secret.
func (v *Vault) CheckHeader(ctx context.Context, team, ref string) error {
	secret, err := v.catalog.Secret(ctx, team, strings.ToLower(ref))
	if err != nil {
		return err
	}
	value, _ := v.unseal(&secret) // The gateway reports one that can't be read, which may yet be set again.
	return checkHeaderValue(secret.Name, value)
}

func checkHeaderValue(name, value string) error {
	if httpguts.ValidHeaderFieldValue(strings.TrimSpace(value)) {
		return nil
	}
	return sandbox.Errorf(sandbox.CodeInvalid, "secret %q has a line break or another control character, which no header can hold", name).
		WithHint("Store the token alone, or the value in base64 if the host takes that.")
}

// RevealToBuild returns a secret's value, unless it may go only to some hosts.
func (v *Vault) RevealToBuild(ctx context.Context, team, ref string) (string, error) {
	secret, err := v.catalog.Secret(ctx, team, strings.ToLower(ref))
	if err != nil {
		return "", err
	}
	if len(secret.Hosts) > 0 {
		return "", sandbox.Errorf(sandbox.CodeForbidden, "secret %q is bound to hosts, so no build may read it", secret.Name).
			WithHint("Let the build's policy put it into requests, as --inject-bearer does.")
	}
	return v.unseal(&secret)
}

// Get returns a secret without its value.
func (v *Vault) Get(ctx context.Context, team, ref string) (sandbox.Secret, error) {
	secret, err := v.catalog.Secret(ctx, team, strings.ToLower(ref))
	return secret.Secret, err
}

// List returns a page of a team's secrets without their values.
func (v *Vault) List(ctx context.Context, team string, page sandbox.PageRequest) (sandbox.Page[sandbox.Secret], error) {
	return v.catalog.Secrets(ctx, team, page)
}

// Delete removes a secret. Requests that need it are refused from then on.
func (v *Vault) Delete(ctx context.Context, team, ref string) error {
	return v.catalog.DeleteSecret(ctx, team, strings.ToLower(ref))
}

// Reveal returns a secret's value for a request to host, if the secret may go there.
func (v *Vault) Reveal(ctx context.Context, team, ref, host string) (string, error) {
	secret, err := v.catalog.Secret(ctx, team, strings.ToLower(ref))
	if err != nil {
		return "", err
	}
	if err := CheckHost(secret.Secret, host); err != nil {
		return "", err
	}
	return v.unseal(&secret)
}

// CheckHost fails unless a secret may go to a canonical name, or to all of a *.name.
func CheckHost(secret sandbox.Secret, host string) error {
	if len(secret.Hosts) == 0 || slices.ContainsFunc(secret.Hosts, func(bound string) bool { return policy.MatchName(bound, host) }) {
		return nil
	}
	return sandbox.Errorf(sandbox.CodeForbidden, "secret %q may not be sent to %s", secret.Name, host).
		WithHint("It is bound to %s. Update its hosts to send it elsewhere.", strings.Join(secret.Hosts, ", "))
}
