//go:build full

package network_test

import (
	"testing"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/e2e/harness"
)

func byName(template string) v1.CreateSandboxRequest {
	return v1.CreateSandboxRequest{Template: template, Size: v1.Size{MemoryMiB: 2048}, Network: v1.Network{Egress: only("*.site.test")}}
}

func TestJavaTrustsTheGateway(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	sb := s.Create(t, byName("base"))
	sb.Install(t, "default-jre-headless")
	sb.Run(t, `echo 'class Get { public static void main(String[] a) throws Exception { new java.net.URI("https://a.site.test/").toURL().openStream().transferTo(System.out); } }' >Get.java`)
	sb.Expect(t, `java Get.java`, "ok")

	// An image that was made elsewhere has stores without the authority: Debian's, and one as Java 18 and later ship.
	const own = "/opt/jdk/lib/security/cacerts"
	sb.Run(t, `sudo keytool -delete -cacerts -storepass changeit -alias debian:brig-egress.pem; sudo mkdir -p $(dirname `+own+`)
		sudo keytool -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE -importcert -noprompt \
			-storetype PKCS12 -keystore `+own+` -storepass unused -file $(ls /usr/share/ca-certificates/mozilla/* | sed -n 1p)`)
	sb.Expect(t, `java Get.java 2>&1 | grep -c -m1 PKIX || true`, "1")
	brig(t, s, "template", "build", "with-java", "--sandbox", sb.ID)
	image := s.Create(t, byName("with-java"))
	image.Expect(t, `java Get.java; java -Djavax.net.ssl.trustStore=`+own+` Get.java`, "okok")
	image.Expect(t, `keytool -list -keystore `+own+` </dev/null | grep -c trustedCertEntry`, "2")
}

func TestChromiumTrustsTheGateway(t *testing.T) {
	t.Parallel()
	sb := harness.Shared(t).Create(t, byName("base"))
	sb.Install(t, "chromium", "chromium-headless-shell")
	for _, browser := range []string{"chromium --headless", "chromium-headless-shell"} {
		sb.Expect(t, browser+` --no-sandbox --disable-gpu --disable-background-networking --dump-dom https://a.site.test/ 2>/dev/null | grep -oE '>ok<|ERR_[A-Z_]+' | sort -u`, ">ok<")
	}
}

func TestNewestE2BClient(t *testing.T) {
	harness.Shared(t).RunNewest(t, "newest.test.js", "AUTHORITY="+string(world.Authority.CertPEM()))
}
