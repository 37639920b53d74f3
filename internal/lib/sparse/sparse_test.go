package sparse

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func TestZerosAreSkippedAndReadBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		var want []byte
		for range random.IntN(6) {
			want = append(want, bytes.Repeat([]byte{byte(random.IntN(2))}, random.IntN(10*blockSize))...)
		}
		path := filepath.Join(t.TempDir(), "file")
		file, err := os.Create(path)
		if err != nil {
			t.Fatal(err)
		}
		var charged int64
		w := &Writer{File: file, Charge: func(n int64) error { charged += n; return nil }}
		for rest := want; len(rest) > 0 && err == nil; {
			var n int
			n, err = w.Write(rest[:min(len(rest), 1+random.IntN(4*blockSize))])
			rest = rest[n:]
		}
		if err != nil || w.Finish() != nil || file.Close() != nil {
			t.Fatal("the file could not be written", err)
		}
		if got, _ := os.ReadFile(path); !bytes.Equal(got, want) {
			t.Fatalf("%d bytes came back as %d others", len(want), len(got))
		}
		if data := int64(bytes.Count(want, []byte{1})); charged < data || charged > data+6*blockSize {
			t.Errorf("%d bytes of data took %d", data, charged)
		}
	}
}
