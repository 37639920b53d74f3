package secrets

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/store/catalog"
)

const (
	keyBytes = 32
	// formatAESGCM is the first byte of a sealed value. A nonce and AES-256-GCM's output follow.
	formatAESGCM = 1
)

// openCipher reads the key at path, which holds 64 hex digits, and makes one on first use.
func openCipher(path string) (cipher.AEAD, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		key := make([]byte, keyBytes)
		_, _ = rand.Read(key) // It never fails.
		text = append(hex.AppendEncode(nil, key), '\n')
		err = durable.WriteFile(path, text, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("open the key of secrets: %w", err)
	}
	key, err := hex.DecodeString(strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")))
	if err != nil || len(key) != keyBytes {
		return nil, fmt.Errorf("the key of secrets in %s is not %d hex digits", path, 2*keyBytes)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// owner ties a sealed value to its secret, so that it can't be moved to another row.
func owner(secret *catalog.SealedSecret) []byte { return []byte(secret.Team + "/" + secret.ID) }

func (v *Vault) seal(secret *catalog.SealedSecret, value string) {
	secret.Sealed = v.cipher.Seal([]byte{formatAESGCM}, nil, []byte(value), owner(secret))
}

func (v *Vault) unseal(secret *catalog.SealedSecret) (string, error) {
	if len(secret.Sealed) == 0 || secret.Sealed[0] != formatAESGCM {
		return "", errors.New("it is stored in a format that this brig does not know")
	}
	value, err := v.cipher.Open(nil, nil, secret.Sealed[1:], owner(secret))
	if err != nil {
		return "", errors.New("it was not stored with this server's key: restore the key file, or set the secret again")
	}
	return string(value), nil
}
