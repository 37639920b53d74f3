//go:build kubelet

package kubelet

import (
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/testenv"
	"github.com/brig-sandbox/brig/internal/testenv/kubetest"
)

const (
	// hostIP is also the first service address, where pods look for the API server: no kube-proxy runs.
	hostIP = "10.96.0.1"
	// pauseImage is in a registry that the test runs.
	registry   = "127.0.0.1:5000"
	pauseImage = registry + "/pause:1"
)

// Without restrict_oom_score_adj, containerd needs CAP_SYS_RESOURCE.
const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + pauseImage + `"
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/run/cni"}
`

const podNetwork = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [
	{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`

// With protectKernelDefaults, the kubelet fails rather than change a sysctl.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
address: 127.0.0.1
protectKernelDefaults: true
makeIPTablesUtilChains: false
failSwapOn: false
failCgroupV1: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
`

// host is a Kubernetes cluster of one node.
type host struct {
	*kubetest.Cluster
	t *testing.T
}

func startHost(t *testing.T) *host {
	if os.Getenv("BRIG_TEST_CONFINED") == "" {
		t.Fatal("a kubelet runs only under e2e/kubelet/confine: use `make test-kubelet`")
	}
	h := &host{t: t}
	h.run("ip", "address", "add", hostIP+"/32", "dev", "lo")
	h.Cluster = kubetest.Start(t, hostIP)
	api, err := url.Parse(h.URL())
	h.check(err)
	h.expose("443", api.Host)

	common := []string{"--kubeconfig", h.Kubeconfig(), "--leader-elect=false", "--secure-port=0"}
	h.Background("kube-scheduler", common...)
	h.Background("kube-controller-manager", append(common, "--root-ca-file", h.CA(), "--flex-volume-plugin-dir", t.TempDir())...)

	h.write("/run/cni/pods.conflist", podNetwork)
	containerd := h.Background("containerd", "--config", h.write("/run/containerd.toml", containerdConfig))
	containerd.Await(func() error { return exec.Command("ctr", "version").Run() })
	h.pushPause()
	kubelet := h.Background("kubelet", "--kubeconfig", h.Kubeconfig(), "--node-ip", hostIP, "--config", h.write("/run/kubelet.yaml", kubeletConfig))
	kubelet.Await(func() error {
		_, err := h.Try("kubectl", "wait", "--for", "condition=Ready", "node/host")
		return err
	})
	t.Cleanup(func() {
		if t.Failed() {
			state, _ := h.Try("kubectl", "get", "pods,events", "--all-namespaces")
			logs, _ := exec.Command("sh", "-c", "tail --lines 30 /var/log/pods/*/*/*.log").CombinedOutput()
			t.Logf("%s\n%s\nkubelet:\n%s\ncontainerd:\n%s", state, logs, kubelet.Log(), containerd.Log())
		}
	})
	return h
}

// pushPause makes the image that holds a pod's namespaces with the project's packer, for containerd to pull.
func (h *host) pushPause() {
	dir := h.t.TempDir()
	config := fmt.Sprintf(`{version: "0.1", storage: {filesystem: {rootdirectory: %q}}, http: {addr: %q}}`, dir, registry)
	h.Background("docker-registry", "serve", h.write("/run/registry.yaml", config)).Await(func() error {
		conn, err := net.Dial("tcp", registry)
		if err == nil {
			err = conn.Close()
		}
		return err
	})
	layer := filepath.Join(dir, "layer.tar")
	h.run("tar", "--create", "--file", layer, "--directory", "/bin", "busybox")
	h.run(filepath.Join(testenv.Repo(), "bin", "image", "pack"),
		"-entrypoint", "/busybox sleep 86400", "-output", filepath.Join(dir, "pause.tar"), "-push", pauseImage, layer)
}

// expose lets pods reach a server through a port of hostIP, and returns that address.
func (h *host) expose(port, server string) string {
	listener, err := net.Listen("tcp", net.JoinHostPort(hostIP, port))
	h.check(err)
	h.t.Cleanup(func() { listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", server)
			if err != nil {
				near.Close()
				continue
			}
			go pipe(near, far)
			go pipe(far, near)
		}
	}()
	return listener.Addr().String()
}

func (h *host) run(program string, args ...string) string {
	h.t.Helper()
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		h.t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, output)
	}
	return strings.TrimSpace(string(output))
}

func (h *host) write(path, content string) string {
	h.t.Helper()
	h.check(os.MkdirAll(filepath.Dir(path), 0o755))
	h.check(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (h *host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}
