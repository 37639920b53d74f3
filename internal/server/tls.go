package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"

	"github.com/brig-sandbox/brig/internal/lib/textfile"
)

// secure returns listener with TLS, if the operator has given a certificate.
func (c *NetworkConfig) secure(listener net.Listener) (net.Listener, error) {
	if c.tlsCert == "" && c.tlsKey == "" {
		return listener, nil
	}
	if c.tlsCert == "" || c.tlsKey == "" {
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	source := &certificateFiles{paths: [2]string{c.tlsCert, c.tlsKey}}
	if _, err := source.current(nil); err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return tls.NewListener(listener, &tls.Config{GetCertificate: source.current, NextProtos: []string{"h2", "http/1.1"}}), nil
}

// certificateFiles follows a certificate and its key through renewals.
type certificateFiles struct {
	paths [2]string

	mu sync.Mutex
	// tried is the content that was last parsed, and loaded the last good one. Both are guarded by mu.
	tried  [2]string
	loaded *tls.Certificate
}

// current keeps the certificate in use while its files are missing or half replaced.
func (f *certificateFiles) current(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	cert, certErr := os.ReadFile(f.paths[0])
	key, keyErr := os.ReadFile(f.paths[1])
	content := [2]string{textfile.Decode(cert), textfile.Decode(key)}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.loaded != nil && content == f.tried {
		return f.loaded, nil
	}
	f.tried = content
	pair, err := tls.X509KeyPair([]byte(content[0]), []byte(content[1]))
	if certErr != nil || keyErr != nil {
		err = errors.Join(certErr, keyErr)
	}
	switch {
	case err == nil:
		f.loaded = &pair
	case f.loaded == nil:
		return nil, err
	default:
		slog.Warn("keeping the old TLS certificate", "error", err)
	}
	return f.loaded, nil
}
