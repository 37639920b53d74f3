package layerstore

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/tartest"
)

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func openEmpty(t *testing.T) *Store {
	store, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func TestOneContentIsOneFile(t *testing.T) {
	store, plain := openEmpty(t), tartest.Tar(tartest.File("a", "1"))
	encoder, _ := zstd.NewWriter(nil)
	for _, form := range [][]byte{plain, gzipped(plain), encoder.EncodeAll(plain, nil)} {
		layer, err := store.Import(t.Context(), bytes.NewReader(form))
		if want := (sandbox.Layer{Digest: Digest(plain), Size: int64(len(plain))}); err != nil || layer != want {
			t.Errorf("got %v, %v; want %v", layer, err, want)
		}
	}
	if files, _ := os.ReadDir(store.Path()); len(files) != 1 {
		t.Errorf("the store holds %v", files)
	}
}

func TestAFailedImportLeavesNothing(t *testing.T) {
	store, whole := openEmpty(t), gzipped(tartest.Tar(tartest.File("a", "1")))
	// 4 GiB, if it were all read.
	bomb := bytes.NewReader(bytes.Repeat(gzipped(make([]byte, 1<<20)), 1<<12))
	broken := errors.New("the connection broke")
	for want, source := range map[string]io.Reader{
		"decompression bomb": bomb,
		"xz: ":               strings.NewReader("\xfd7zXZ\x00"),
		"damaged":            bytes.NewReader(whole[:len(whole)-4]),
		broken.Error():       io.MultiReader(bytes.NewReader(whole[:20]), iotest.ErrReader(broken)),
	} {
		if _, err := store.Import(t.Context(), source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if read := bomb.Size() - int64(bomb.Len()); read > bomb.Size()/8 {
		t.Errorf("%d of the bomb's %d bytes were read", read, bomb.Size())
	}
	if files, _ := os.ReadDir(store.Path()); len(files) != 0 {
		t.Errorf("the store holds %v", files)
	}
}
