// Package peer carries calls between the processes of a cluster, as JSON over
// HTTP with mutual TLS. Only nodes listen.
package peer

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"

	"github.com/brig-sandbox/brig/internal/lib/textfile"
)

// Role is the DNS name in a peer's certificate.
type Role string

// The roles.
const (
	Control Role = "brig-control"
	Node    Role = "brig-node"
)

// Identity is how a process proves its role, and whom it trusts.
type Identity struct {
	authority   *x509.CertPool
	certificate func() *tls.Certificate
}

// NewIdentity trusts the authorities in caFile. certificate is called for each
// connection, and must have been issued by one of them for each of roles.
func NewIdentity(caFile string, certificate func() *tls.Certificate, roles ...Role) (Identity, error) {
	data, err := os.ReadFile(caFile)
	if err != nil {
		return Identity{}, err
	}
	id := Identity{x509.NewCertPool(), certificate}
	if !id.authority.AppendCertsFromPEM([]byte(textfile.Decode(data))) {
		return id, fmt.Errorf("%s holds no PEM certificate", caFile)
	}
	own := certificate()
	intermediates := x509.NewCertPool()
	for _, der := range own.Certificate[1:] {
		if parsed, err := x509.ParseCertificate(der); err == nil {
			intermediates.AddCert(parsed)
		}
	}
	for _, role := range roles {
		_, err := own.Leaf.Verify(x509.VerifyOptions{
			DNSName: string(role), Roots: id.authority, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		})
		if err != nil {
			return id, fmt.Errorf("the certificate is not one of %s for %s: %w", caFile, role, err)
		}
	}
	return id, nil
}

// Listen returns a listener that admits only peers.
func (id Identity) Listen(plain net.Listener) net.Listener {
	return tls.NewListener(plain, &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: id.authority,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return id.certificate(), nil },
	})
}

func (id Identity) clientConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, RootCAs: id.authority, ServerName: string(Node),
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return id.certificate(), nil },
	}
}
