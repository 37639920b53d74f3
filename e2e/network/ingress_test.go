//go:build e2e

package network_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/client"
	"github.com/brig-sandbox/brig/e2e/harness"
	"github.com/brig-sandbox/brig/internal/network/egress/egresstest"
)

//go:embed testdata/server.cjs
var serverScript string

func TestIngress(t *testing.T) {
	s := harness.Shared(t)
	b := create(t, s, v1.Network{})
	b.start("node", "-e", serverScript)
	link := must(url.Parse(brig(t, s, "net", "url", b.id, "8080")))
	token := link.Query().Get(v1.PortTokenParameter)
	withToken := http.Header{v1.HeaderPortToken: {token}}
	if link.Hostname() != b.host(8080) {
		t.Fatalf("the port's address is %s", link)
	}
	eventually(t, "the sandbox serves", func() bool { return b.visit(8080, "/", withToken).status == http.StatusOK })

	t.Run("private by token", func(t *testing.T) {
		cookie := "a=b; " + v1.PortTokenParameter + "=" + token
		other := must(b.client.Port(t.Context(), create(t, s, v1.Network{}).id, 8080)).Token
		for name, c := range map[string]struct {
			header http.Header
			want   int
		}{
			"nothing":              {nil, 403},
			"the API key":          {http.Header{"Authorization": {"Bearer " + s.Key}}, 403},
			"another's token":      {http.Header{v1.HeaderPortToken: {other}}, 403},
			"the token":            {withToken, 200},
			"E2B's header":         {http.Header{"E2b-Traffic-Access-Token": {token}}, 200},
			"the cookie":           {http.Header{"Cookie": {cookie}, "Origin": {"http://" + b.host(8080)}}, 200},
			"another page's fetch": {http.Header{"Cookie": {cookie}, "Origin": {"http://80-other.localhost"}}, 403},
			"another page's image": {http.Header{"Cookie": {cookie}, "Sec-Fetch-Site": {"same-site"}, "Sec-Fetch-Dest": {"image"}}, 403},
		} {
			if got := b.in(t).visit(8080, "/", c.header); got.status != c.want || strings.Contains(got.body, token) {
				t.Errorf("with %s: %d %s", name, got.status, got.body)
			}
		}
		browser := b.in(t).visit(8080, "//x.test/?q=1&"+link.RawQuery, http.Header{"Accept": {"text/html"}})
		if browser.header.Get("Location") != "//"+b.host(8080)+"//x.test/?q=1" || !strings.Contains(browser.header.Get("Set-Cookie"), token+"; Path=/; HttpOnly") {
			t.Errorf("a browser got %d %v", browser.status, browser.header)
		}
		if got := b.in(t).visit(8080, "/a/../b?x=%zz&"+link.RawQuery, nil); !strings.Contains(got.body, `"url":"/a/../b?x=%zz"`) {
			t.Errorf("with the parameter: %d %s", got.status, got.body)
		}
	})

	t.Run("origins stay apart", func(t *testing.T) {
		if got := b.in(t).visit(8080, "/api/v1/sandboxes", withToken); !strings.Contains(got.body, `"url":"/api/v1/sandboxes"`) || got.header.Get("Content-Disposition") != "" {
			t.Errorf("the port's origin served %v %s", got.header, got.body)
		}
		routed := request(t, s.URL+"/page", "", http.Header{v1.HeaderPortToken: {token}, "E2b-Sandbox-Id": {b.id}, "E2b-Sandbox-Port": {"8080"}})
		if !strings.Contains(routed.body, `"url":"/page"`) || routed.header.Get("Content-Disposition") != "attachment" ||
			!strings.HasPrefix(routed.header.Get("Content-Security-Policy"), "sandbox") {
			t.Errorf("the API's origin served %v %s", routed.header, routed.body)
		}
	})

	t.Run("failures", func(t *testing.T) {
		if got := b.in(t).visit(8081, "/", withToken); got.status != 502 || !strings.Contains(got.body, `"port":8081`) {
			t.Errorf("a closed port: %d %s", got.status, got.body)
		}
		if got := request(t, s.URL, "80-nosuch.localhost", nil); got.status != 502 || !strings.Contains(got.body, "The sandbox was not found") {
			t.Errorf("an unknown sandbox: %d %s", got.status, got.body)
		}
	})

	t.Run("streams", func(t *testing.T) {
		body, upload := io.Pipe()
		defer upload.Close()
		r := must(http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+"/stream", body))
		r.Host, r.Header = b.host(8080), withToken
		go fmt.Fprintln(upload, "first")
		response := must(http.DefaultClient.Do(r))
		defer response.Body.Close()
		lines := bufio.NewReader(response.Body)
		got := must(lines.ReadString('\n'))
		fmt.Fprintln(upload, "second")
		if got += must(lines.ReadString('\n')); got != "first\nsecond\n" {
			t.Errorf("read %q", got)
		}

		socket, _, err := websocket.Dial(t.Context(), s.URL, &websocket.DialOptions{Host: b.host(8080), HTTPHeader: withToken})
		check(t, err)
		defer socket.CloseNow() //nolint:errcheck // The guest has hung up.
		check(t, socket.Write(t.Context(), websocket.MessageText, []byte("hi")))
		if _, message, err := socket.Read(t.Context()); string(message) != "hello" {
			t.Errorf("the WebSocket gave %q, %v", message, err)
		}
	})

	t.Run("port-forward", func(t *testing.T) {
		forward := s.CLI("port-forward", b.id, "0:9000", "0:9001")
		printed := bufio.NewReader(must(forward.StdoutPipe()))
		check(t, forward.Start())
		defer func() { check(t, forward.Process.Signal(os.Interrupt)); check(t, forward.Wait()) }()
		dial := func() (*net.TCPConn, error) {
			return net.DialTCP("tcp", nil, must(net.ResolveTCPAddr("tcp", strings.Fields(must(printed.ReadString('\n')))[0])))
		}
		open, sent := must(dial()), make([]byte, 5<<20)
		defer open.Close()
		must(rand.Read(sent))
		must(open.Write(sent))
		check(t, open.CloseWrite())
		if got, err := io.ReadAll(open); err != nil || !bytes.Equal(got, sent) {
			t.Errorf("%d bytes of %d came back: %v", len(got), len(sent), err)
		}
		if closed, err := dial(); err == nil {
			defer closed.Close()
			if _, err := io.ReadAll(closed); err == nil {
				t.Error("a closed port read as an empty stream")
			}
		}
	})

	t.Run("wakes only for a visitor who is let in", func(t *testing.T) {
		brig(t, s, "pause", b.id)
		if b.in(t).visit(8080, "/", nil).status != 403 || must(b.client.Sandbox(t.Context(), b.id)).State != v1.StateSuspended {
			t.Error("a visitor with no token woke the sandbox")
		}
		brig(t, s, "net", "set", b.id, "--public", "--request-host", "inside:${PORT}")
		if got := b.in(t).visit(8080, "/", nil); !strings.Contains(got.body, `"host":"inside:8080"`) {
			t.Errorf("once public: %d %s", got.status, got.body)
		}
	})
}

// writeCertificate replaces the files of a server's certificate.
func writeCertificate(t *testing.T, dir, host string) {
	cert := must(world.Authority.Issue(host))
	check(t, os.WriteFile(dir+"/cert", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}), 0o600))
	check(t, os.WriteFile(dir+"/key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(cert.PrivateKey))}), 0o600))
}

func TestOperatorsSettings(t *testing.T) {
	s, dir := harness.Start(t, worldFlags...), t.TempDir()
	id := must(s.Client().CreateSandbox(t.Context(), v1.CreateSandboxRequest{Network: v1.Network{Ingress: v1.Ingress{Public: true}}})).ID
	writeCertificate(t, dir, "127.0.0.1")
	s.Flags = slices.Concat(worldFlags, []string{
		"--tls-cert", dir + "/cert", "--tls-key", dir + "/key", "--domain", "Ports.Test", "--private-ports",
		"--egress-ceiling", "*.site.test,site.test:443", "--egress-deny", "bad.site.test",
		"--egress-proxy", "http://" + egresstest.ProxyUser + ":" + egresstest.ProxyPassword + "@" + egresstest.OtherAddr + ":" + egresstest.ConnectPort,
	})
	s.Restart()
	address := strings.Replace(s.URL, "http:", "https:", 1)
	newWeb := func() *http.Client {
		return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: world.DialerConfig().Roots}, ForceAttemptHTTP2: true}}
	}
	b := box{t, s, must(client.New(address, s.Key, client.WithHTTPClient(newWeb()))), id}

	proxied := len(world.Received("connect " + egresstest.SiteAddr))
	statuses := b.shell(`for url; do curl -so/dev/null -w'%{http_code} ' $url; done`, "sh",
		"https://site.test", "http://a.site.test", "http://site.test", "https://bad.site.test", "https://other.test")
	if statuses != "200 200 403 403 403" || len(world.Received("connect "+egresstest.SiteAddr)) != proxied+2 {
		t.Errorf("under the ceiling, through the proxy: %s", statuses)
	}

	b.start("node", "-e", serverScript)
	port := must(b.client.Port(t.Context(), id, 8080))
	visit := func(token string) *http.Response {
		r := must(http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil))
		r.Host, r.Header = strings.TrimPrefix(port.URL, "https://"), http.Header{v1.HeaderPortToken: {token}}
		response := must(newWeb().Do(r))
		response.Body.Close()
		return response
	}
	eventually(t, "the port serves over TLS", func() bool { return visit(port.Token).StatusCode == http.StatusOK })
	if refused := visit(""); port.URL != "https://8080-"+id+".ports.test" || refused.StatusCode != http.StatusForbidden || refused.ProtoMajor != 2 {
		t.Errorf("%s, once public, answers %s over %s", port.URL, refused.Status, refused.Proto)
	}
	if _, err := b.client.UpdateNetwork(t.Context(), id, v1.UpdateNetworkRequest{Ingress: &v1.Ingress{Public: true}}); v1.CodeOf(err) != v1.CodeForbidden {
		t.Errorf("making a port public: %v", err)
	}
	tunnel, err := b.client.DialPort(t.Context(), id, 9000)
	check(t, err)
	tunnel.Close()

	writeCertificate(t, dir, "renewed.test")
	conn, err := tls.Dial("tcp", strings.TrimPrefix(address, "https://"), &tls.Config{RootCAs: world.DialerConfig().Roots, ServerName: "renewed.test"})
	check(t, err)
	conn.Close()
}
