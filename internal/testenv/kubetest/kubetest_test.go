//go:build cluster

package kubetest_test

import (
	"testing"

	"github.com/brig-sandbox/brig/internal/testenv"
	"github.com/brig-sandbox/brig/internal/testenv/kubetest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestAccountsSurviveARestart(t *testing.T) {
	c := kubetest.Start(t, "127.0.0.1")
	c.Kubectl("create", "serviceaccount", "a")
	config := c.KubeconfigFor("default", "a")
	c.Kill()
	if _, err := c.Try("helm", "list"); err == nil {
		t.Fatal("the killed API server answered")
	}
	c.Restart()
	c.Helm("list")
	if got := c.Kubectl("--kubeconfig", config, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"); got != "system:serviceaccount:default:a" {
		t.Errorf("the token is for %q", got)
	}
	if _, err := c.Try("kubectl", "--kubeconfig", config, "get", "secrets"); err == nil {
		t.Error("an account with no role read Secrets")
	}
}
