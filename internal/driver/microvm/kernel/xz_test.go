//go:build e2e

package kernel_test

import (
	"bytes"
	"os"
	"os/exec"
	"testing"
)

func TestImageCompressedWithXZ(t *testing.T) {
	want := vmlinux(18)
	xz := exec.Command("xz", "--check=crc32", "--x86", "--lzma2")
	xz.Stdin = bytes.NewReader(want)
	compressed, err := xz.Output()
	must(t, err)
	k, err := prepare(t, bzImage(append(compressed, "size"...)), "")
	must(t, err)
	if got, err := os.ReadFile(k.Image()); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the image differs: %v", err)
	}
}
