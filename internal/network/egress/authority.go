package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/brig-sandbox/brig/internal/lib/durable"
	"github.com/brig-sandbox/brig/internal/lib/textfile"
)

const (
	authorityFile = "authority.pem"
	// Snapshots keep trusting the authority that they were made with, so it must outlast them.
	authorityYears = 30
	leafLifetime   = 30 * 24 * time.Hour
	// backdate allows for a guest whose clock is behind.
	backdate  = 24 * time.Hour
	maxLeaves = 4096
)

// Authority signs the certificates that the gateway shows to guests. Guests
// trust its certificate; its key stays on the host.
type Authority struct {
	root    tls.Certificate
	leafKey *ecdsa.PrivateKey

	mu sync.Mutex
	// leaves holds certificates by host. It is guarded by mu.
	leaves map[string]*tls.Certificate
}

// OpenAuthority loads the authority kept in dir, and makes one on first use.
// The caller makes sure that no other process is doing the same.
func OpenAuthority(dir string) (*Authority, error) {
	path := filepath.Join(dir, authorityFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		data, err = createAuthority(path)
	}
	if err != nil {
		return nil, fmt.Errorf("open the egress authority: %w", err)
	}
	return parseAuthority(path, data)
}

// ReadAuthority loads an authority from one PEM file with its certificate and key.
func ReadAuthority(path string) (*Authority, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("open the egress authority: %w", err)
	}
	return parseAuthority(path, []byte(textfile.Decode(data)))
}

func parseAuthority(path string, data []byte) (*Authority, error) {
	root, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, fmt.Errorf("read the egress authority in %s: %w", path, err)
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return &Authority{root: root, leafKey: leafKey, leaves: map[string]*tls.Certificate{}}, nil
}

func createAuthority(path string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"brig"}, CommonName: "brig egress gateway " + rand.Text()[:8]},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.AddDate(authorityYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	data := append(certificatePEM(cert), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return data, durable.WriteFile(path, data, 0o600)
}

// CertPEM returns the certificate that guests must trust. It never changes.
func (a *Authority) CertPEM() []byte { return certificatePEM(a.root.Certificate[0]) }

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// Issue returns a server certificate for a name or an address.
func (a *Authority) Issue(host string) (*tls.Certificate, error) {
	now := time.Now()
	a.mu.Lock()
	cached := a.leaves[host]
	a.mu.Unlock()
	if cached != nil && cached.Leaf.NotAfter.Sub(now) > leafLifetime/2 {
		return cached, nil
	}

	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"brig"}},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(leafLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root.Leaf, a.leafKey.Public(), a.root.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	cert := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey, Leaf: leaf}

	a.mu.Lock()
	defer a.mu.Unlock()
	putBounded(a.leaves, host, cert, maxLeaves)
	return cert, nil
}

// putBounded stores a value in a cache, and drops an arbitrary one if the cache is full.
func putBounded[K comparable, V any](cache map[K]V, key K, value V, limit int) {
	if _, present := cache[key]; !present && len(cache) >= limit {
		for other := range cache {
			delete(cache, other)
			break
		}
	}
	cache[key] = value
}
