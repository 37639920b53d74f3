//go:build e2e

package rootfs

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/brig-sandbox/brig/internal/lib/reflink"
	tt "github.com/brig-sandbox/brig/internal/template/tartest"
	"github.com/brig-sandbox/brig/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestClonedRootsHaveTheBytesOfCopiedOnesAndShareThem(t *testing.T) {
	random, entries := rand.NewChaCha8([32]byte{}), []tt.Entry{tt.File("secret", "a deleted secret"), tt.File(BundlePath, "edited")}
	for i := range 200 {
		content := make([]byte, i*i)
		_, _ = random.Read(content)
		entries = append(entries, tt.File(fmt.Sprintf("d%d/f%d", i%7, i), string(content)))
	}
	copied, base := storeWith(t, append(entries, tt.Hardlink("link", "d1/f8"))...)
	config := copied.config
	config.Dir, config.Pool, config.Cache = t.TempDir(), testenv.CloningDir(t), nil
	cloned, err := Open(config)
	check(t, err)

	var first int64
	for i := range 5 {
		own, err := config.Layers.Import(t.Context(), bytes.NewReader(tt.Tar(tt.File(".wh.secret", ""), tt.File("d3/own", fmt.Sprint(i)))))
		check(t, err)
		root, err := copied.Derive(t.Context(), append(base, own))
		want := contentOf(t, root, err)
		root, err = cloned.Derive(t.Context(), append(base, own))
		if got := contentOf(t, root, err); !bytes.Equal(got, want) || bytes.Contains(got, []byte("a deleted secret")) {
			t.Fatalf("root %d differs from its copy, or has a byte of another image", i)
		}
		if used := reflink.Measure(config.Pool).Bytes(); i == 0 {
			first = used
		} else if used > first+int64(i)*128<<10 {
			t.Fatalf("one root takes %d bytes, and %d take %d", first, i+1, used)
		}
	}
}
