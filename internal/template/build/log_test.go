package build

import (
	"crypto/sha512"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

// logged returns the lines that output becomes, through a store whose first write fails.
func logged(t *testing.T, output ...string) (lines []string) {
	failed := make(chan struct{})
	log := newBuildLog(func(offset int, entries []sandbox.BuildLogEntry) error {
		if lines == nil {
			lines = []string{}
			close(failed)
			return errors.New("busy")
		}
		if offset != len(lines) {
			t.Errorf("a batch at %d follows %d lines", offset, len(lines))
		}
		for _, entry := range entries {
			lines = append(lines, entry.Message)
		}
		return nil
	})
	w := &lineWriter{log: log}
	for _, chunk := range output {
		_, _ = w.Write([]byte(chunk))
	}
	w.flush()
	<-failed
	log.close()
	return lines
}

func TestOutputBecomesLines(t *testing.T) {
	long := strings.Repeat("x", maxLineBytes-1) + "é"
	got := logged(t, "one\r\ntw", "o\n\n10%\r100%\n\xff\x00!\n", long+"rest")
	if want := []string{"one", "two", "100%", "\uFFFD!", long, "rest"}; !slices.Equal(got, want) {
		t.Errorf("got %.20q, want %.20q", got, want)
	}
}

func TestAFullLogSaysSo(t *testing.T) {
	got := logged(t, strings.Repeat("y\n", 2*maxOutputLines))
	if len(got) != maxOutputLines+1 || !strings.Contains(got[maxOutputLines], "log is full") {
		t.Errorf("got %d lines, the last %q", len(got), got[len(got)-1])
	}
}

func TestASecretIsMaskedWhereverALineBreaks(t *testing.T) {
	secret := fmt.Sprintf("%x", sha512.Sum512(nil)) + "end"
	for pad := maxLineBytes - len(secret) - 2; pad < maxLineBytes+2; pad++ {
		log := &buildLog{}
		w := &lineWriter{log: log, mask: newMask(map[string][]byte{"a": []byte(secret + "\r\n")})}
		_, _ = w.Write([]byte(strings.Repeat(".", pad) + secret + "\n"))
		var all string
		for _, entry := range log.pending {
			all += entry.Message
		}
		if strings.Trim(all, ".*") != "" || strings.Count(all, ".") != pad {
			t.Fatalf("after %d bytes, the log ends in %q", pad, strings.TrimLeft(all, "."))
		}
	}
}
