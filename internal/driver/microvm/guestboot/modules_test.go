package guestboot

import (
	"slices"
	"testing"
	"testing/fstest"
)

func TestLoadOrder(t *testing.T) {
	modules := fstest.MapFS{
		"modules.dep":     {Data: []byte("net/bridge.ko.xz: net/stp.ko.xz net/llc.ko.xz\nnet/stp.ko.xz: net/llc.ko.xz\nnet/llc.ko.xz:\nkvm/kvm-amd.ko: kvm/kvm.ko\n")},
		"modules.alias":   {Data: []byte("# Aliases\nalias rtnl-link-bridge bridge\nalias cpu:*svm* kvm_amd\n")},
		"modules.builtin": {Data: []byte("fs/ext4/ext4.ko\n")},
	}
	bridge, kvm := []string{"net/llc.ko.xz", "net/stp.ko.xz", "net/bridge.ko.xz"}, []string{"kvm/kvm.ko", "kvm/kvm-amd.ko"}
	for name, want := range map[string][]string{
		"bridge": bridge, "rtnl-link-bridge": bridge, "llc": bridge[:1], "kvm_amd": kvm, "kvm-amd": kvm, "cpu:sse,svm,avx": kvm, "ext4": nil,
	} {
		if got, err := LoadOrder(modules, name); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v, want %v", name, got, err, want)
		}
	}
	for _, name := range []string{"", "bri", "Aliases", "../bridge"} {
		if got, err := LoadOrder(modules, name); err == nil {
			t.Errorf("%q: got %v", name, got)
		}
	}
}
