package secrets

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newVault(t *testing.T) (*Vault, string) {
	dir := t.TempDir()
	c := must(catalog.Open(t.Context(), filepath.Join(dir, "catalog.db")))
	t.Cleanup(func() { c.Close() })
	for _, team := range []string{"ours", "theirs"} {
		if err := c.EnsureTeam(t.Context(), sandbox.Team{ID: team}); err != nil {
			t.Fatal(err)
		}
	}
	return must(Open(c, filepath.Join(dir, "key"))), dir
}

func TestLifeOfASecret(t *testing.T) {
	v, dir := newVault(t)
	ctx := t.Context()
	made := must(v.Create(ctx, "ours", "API_Key", Change{Value: new("first-value"), Hosts: []string{"*.Example.test."}}))
	rotated := must(v.Update(ctx, "ours", made.ID, Change{Value: new("second-value")}))
	if made.Name != "api_key" || made.Version != 1 || rotated.Version != 2 {
		t.Errorf("made %+v, then %+v", made, rotated)
	}
	if got := must(v.Reveal(ctx, "ours", "API_KEY", "a.example.test")); got != "second-value" {
		t.Errorf("revealed %q", got)
	}
	for _, c := range []struct {
		team, host string
		want       sandbox.Code
	}{
		{"theirs", "a.example.test", sandbox.CodeSecretNotFound},
		{"ours", "example.test", sandbox.CodeForbidden},
		{"ours", "a.notexample.test", sandbox.CodeForbidden},
	} {
		if _, err := v.Reveal(ctx, c.team, made.ID, c.host); sandbox.CodeOf(err) != c.want {
			t.Errorf("%s for %s: %v, want %s", c.team, c.host, err, c.want)
		}
	}
	for _, file := range must(filepath.Glob(dir + "/*")) {
		if bytes.Contains(must(os.ReadFile(file)), []byte("-value")) {
			t.Errorf("%s holds a value in the clear", file)
		}
	}

	if got := must(must(Open(v.catalog, dir+"/key")).Reveal(ctx, "ours", "api_key", "a.example.test")); got != "second-value" {
		t.Errorf("revealed %q after a restart", got)
	}
	if _, err := must(Open(v.catalog, dir+"/other")).Reveal(ctx, "ours", "api_key", "a.example.test"); err == nil {
		t.Error("another key opened the secret")
	}
	if err := v.Delete(ctx, "ours", "api_key"); err != nil || len(must(v.List(ctx, "ours", sandbox.PageRequest{})).Items) != 0 {
		t.Errorf("delete: %v", err)
	}
}

func TestBadSecretsAreRefused(t *testing.T) {
	v, _ := newVault(t)
	value := new("value")
	must(v.Create(t.Context(), "ours", "taken", Change{Value: value}))
	if _, err := v.Create(t.Context(), "ours", "TAKEN", Change{Value: value}); sandbox.CodeOf(err) != sandbox.CodeAlreadyExists {
		t.Errorf("a taken name: %v", err)
	}
	for name, content := range map[string]Change{
		"":        {Value: value},
		"SEC_x":   {Value: value},
		"a}b":     {Value: value},
		"none":    {},
		"blank":   {Value: new(" \n")},
		"long":    {Value: new(strings.Repeat("x", maxValueBytes+1))},
		"badhost": {Value: value, Hosts: []string{"https://example.test"}},
	} {
		if _, err := v.Create(t.Context(), "ours", name, content); sandbox.CodeOf(err) != sandbox.CodeInvalid {
			t.Errorf("%q: %v", name, err)
		}
	}
}
