package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/brig-sandbox/brig/internal/template/fstree"
)

const (
	// CAPath is where every root has the gateway's certificate authority.
	CAPath = "/usr/local/share/ca-certificates/brig-egress.crt"
	// BundlePath is where every root has all the authorities that it trusts.
	BundlePath = "/etc/ssl/certs/ca-certificates.crt"

	maxEditedBytes = 16 << 20
)

// MountPoints are the empty directories on which a driver mounts.
var MountPoints = []string{"/.brig", "/proc", "/sys", "/dev", "/run"}

// bundlePaths are the bundles of Debian, Red Hat, SUSE and Alpine.
var bundlePaths = []string{
	BundlePath,
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// addTopLayer adds what a sandbox needs and an image can't know.
func addTopLayer(tree *fstree.Tree, version int, gateway Gateway) error {
	var errs []error
	hidden := RunDirs(tree)
	for _, dir := range MountPoints {
		tree.Remove(dir)
		errs = append(errs, tree.Put(dir, fstree.NewDir(0o755)))
	}
	if tree.Lookup("/tmp") == nil {
		errs = append(errs, tree.Put("/tmp", fstree.NewDir(0o1777)))
	}
	if hosts := tree.Lookup("/etc/hosts"); hosts == nil || hosts.Size == 0 {
		errs = append(errs, tree.Put("/etc/hosts", fstree.NewFile(0o644, []byte("127.0.0.1\tlocalhost\n::1\tlocalhost\n"))))
	}
	errs = append(errs, tree.Put("/etc/resolv.conf", fstree.NewFile(0o644, fmt.Appendf(nil, "nameserver %s\n", gateway.DNS))))
	errs = append(errs, keepPathInLoginShells(tree))
	if len(gateway.CA) > 0 {
		errs = append(errs, installCA(tree, gateway.CA))
	}
	if version >= trustVersion {
		spreadTrust(tree, gateway.CA)
	}
	return errors.Join(append(errs, putBootList(tree, append(hidden, filesWithXattrs(tree)...)))...)
}

// keepPathInLoginShells undoes the reset of PATH in the /etc/profile of Debian and
// Alpine. Shell commands run as login shells, and must find what the image's ENV has added.
func keepPathInLoginShells(tree *fstree.Tree) error {
	const save, restore = "brig_path=$PATH\n", "PATH=${brig_path:-$PATH}\nunset brig_path\n"
	_, node, _ := tree.Resolve("/etc/profile")
	profile, _ := tree.ReadFile("/etc/profile", maxEditedBytes)
	if !bytes.Contains(profile, []byte("PATH=")) || !bytes.Contains(profile, []byte("/etc/profile.d")) {
		return nil
	}
	if !bytes.HasPrefix(profile, []byte(save)) {
		setContent(node, append([]byte(save), profile...))
	}
	return tree.Put("/etc/profile.d/00-brig-path.sh", fstree.NewFile(0o644, []byte(restore)))
}

func setContent(file *fstree.Node, content []byte) {
	file.Size, file.Open, file.Content = int64(len(content)), fstree.NewFile(0, content).Open, nil
}

// installCA adds ca to each bundle that the image has, and makes sure of one at BundlePath.
func installCA(tree *fstree.Tree, ca []byte) error {
	fallback := ca
	for _, name := range slices.Backward(bundlePaths) {
		resolved, node, _ := tree.Resolve(name)
		if node == nil || node.Kind != fstree.Regular {
			continue
		}
		bundle, err := tree.ReadFile(resolved, maxEditedBytes)
		if err != nil {
			return err
		}
		if !bytes.Contains(bundle, ca) {
			bundle = slices.Concat(bundle, []byte("\n"), ca)
			setContent(node, bundle)
		}
		fallback = bundle
	}
	if _, node, _ := tree.Resolve(BundlePath); node == nil {
		if err := tree.Put(BundlePath, fstree.NewFile(0o644, fallback)); err != nil {
			return err
		}
	}
	return tree.Put(CAPath, fstree.NewFile(0o644, ca))
}
