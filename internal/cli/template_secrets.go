package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// secretReadLimit is past the server's limit, which then refuses the secret.
const secretReadLimit = 1 << 20

// buildSecretFlag takes what docker build's --secret does, and the team's stored secrets.
func buildSecretFlag(secrets *[]v1.BuildSecret) setter {
	return setter{"SECRET", func(text string) error {
		secret, err := parseBuildSecret(text)
		*secrets = append(*secrets, secret)
		return err
	}}
}

func parseBuildSecret(text string) (secret v1.BuildSecret, err error) {
	if !strings.Contains(text, "=") {
		return v1.BuildSecret{ID: text, Stored: text}, nil
	}
	var kind, file, variable string
	fields := map[string]*string{"id": &secret.ID, "type": &kind, "src": &file, "source": &file, "env": &variable, "stored": &secret.Stored}
	for field := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(field, "=")
		target := fields[strings.ToLower(strings.TrimSpace(key))]
		if target == nil {
			return secret, errors.New("its keys are id, and one of src, env and stored")
		}
		*target = value
	}
	_, idIsVariable := os.LookupEnv(secret.ID)
	switch {
	case secret.ID == "":
		return secret, errors.New("it needs an id")
	case secret.Stored != "":
		return secret, nil
	case variable != "" || kind == "env" || kind == "" && file == "" && idIsVariable:
		name := cmp.Or(variable, file, secret.ID)
		value, set := os.LookupEnv(name)
		if !set {
			return secret, fmt.Errorf("%s is not set here", name)
		}
		secret.Value = []byte(value)
		return secret, nil
	}
	source, err := os.Open(cmp.Or(file, secret.ID))
	if err != nil {
		return secret, err
	}
	defer source.Close()
	secret.Value, err = io.ReadAll(io.LimitReader(source, secretReadLimit))
	return secret, err
}
