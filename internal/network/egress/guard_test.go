//go:build e2e

package egress

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// TestGuard judges decisions only: it sends no packet.
func TestGuard(t *testing.T) {
	const own, apiPort = "10.99.0.1", 7070
	for _, c := range []struct {
		opened       []string
		open, closed string
	}{
		{nil, "1.1.1.1 ::ffff:8.8.8.8 2606:4700::1 64:ff9b::808:808 172.32.0.1 100.128.0.1",
			`10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 169.254.1.1 169.254.169.254 168.63.129.16 127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3
			224.0.0.1 255.255.255.255 198.18.0.1 192.0.0.2 :: ::1 ::ffff:127.0.0.1 ::ffff:a9fe:a9fe ::7f00:1 64:ff9b::a9fe:a9fe
			64:ff9b:1::1 2002:a9fe:a9fe:: 2001::1 fe80::1%lo fc00::1 fd00:ec2::254 ff02::1`},
		{[]string{"0.0.0.0/0", "::/0"}, "10.0.0.1 169.254.1.1 100.64.0.1 fc00::1",
			"169.254.169.254 ::ffff:169.254.169.254 100.100.100.200 fd00:ec2::254 127.0.0.1 ::1 0.0.0.0 " + own},
		{[]string{own + "/32", "127.0.0.1/32"}, own, "127.0.0.1 10.99.0.2"},
	} {
		d := NewDialer(DialerConfig{AllowPrivate: prefixes(c.opened...)})
		d.CloseAPIPort(apiPort)
		for want, addrs := range map[sandbox.Code]string{"": c.open, sandbox.CodeForbidden: c.closed} {
			for addr := range strings.FieldsSeq(addrs) {
				if err := d.checkSandbox(netip.AddrPortFrom(netip.MustParseAddr(addr), 80)); sandbox.CodeOf(err) != want {
					t.Errorf("with %v opened, %s: %v", c.opened, addr, err)
				}
			}
		}
		api := netip.AddrPortFrom(netip.MustParseAddr(own), apiPort)
		if d.checkSandbox(api) == nil || d.checkServer(api) == nil {
			t.Errorf("with %v opened, the API is open", c.opened)
		}
	}
}
