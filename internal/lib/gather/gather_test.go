package gather

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/iotest"
	"testing/synctest"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

type raggedReader struct {
	io.Reader
	random *rand.Rand
}

func (r raggedReader) Read(p []byte) (int, error) {
	return r.Reader.Read(p[:min(len(p), r.random.IntN(100_000))])
}

func TestEveryByteArrivesInOrder(t *testing.T) {
	for _, size := range []int{0, 1, bufferSize, 2 * bufferSize, 5*bufferSize + 1} {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		var got bytes.Buffer
		if err := Copy(&got, raggedReader{bytes.NewReader(data), rand.New(rand.NewPCG(1, 2))}); err != nil || !bytes.Equal(got.Bytes(), data) {
			t.Errorf("%d bytes became %d (%v)", size, got.Len(), err)
		}
	}
}

func TestAWriteWaitsForNothingAndTakesAllThatHasCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, source := io.Pipe()
		writes, done := make(chan string), make(chan error)
		go func() {
			done <- Copy(writerFunc(func(p []byte) (int, error) {
				writes <- string(p)
				return len(p), nil
			}), r)
		}()
		for _, word := range []string{"a", "b", "c"} {
			_, _ = io.WriteString(source, word)
			synctest.Wait()
		}
		got := []string{<-writes, <-writes}
		source.Close()
		if err := <-done; err != nil || !slices.Equal(got, []string{"a", "bc"}) {
			t.Errorf("the writes were %q (%v)", got, err)
		}
	})
}

func TestFailuresAreReturned(t *testing.T) {
	broken := errors.New("broken")
	var got bytes.Buffer
	if err := Copy(&got, io.MultiReader(bytes.NewBufferString("some"), iotest.ErrReader(broken))); !errors.Is(err, broken) || got.String() != "some" {
		t.Errorf("a failed read gave %q and %v", got.String(), err)
	}
	// The bubble ends only once the reader of an endless source has.
	synctest.Test(t, func(t *testing.T) {
		if err := Copy(writerFunc(func([]byte) (int, error) { return 0, broken }), rand.NewChaCha8([32]byte{})); !errors.Is(err, broken) {
			t.Errorf("a failed write gave %v", err)
		}
	})
}
