package httpx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brig-sandbox/brig/internal/sandbox"
)

func TestRangesSelectTheRightBytes(t *testing.T) {
	for header, want := range map[string]string{
		"":                             "bytes 0-9/10",
		"bytes=2-4":                    "bytes 2-4/10",
		"BYTES=0-0":                    "bytes 0-0/10",
		"bytes=7-":                     "bytes 7-9/10",
		"bytes=-2":                     "bytes 8-9/10",
		"bytes=-99":                    "bytes 0-9/10",
		"bytes=8-99":                   "bytes 8-9/10",
		"bytes=0-9223372036854775807":  "bytes 0-9/10",
		"bytes=8-99999999999999999999": "bytes 8-9/10",
		"bytes=-99999999999999999999":  "bytes 0-9/10",
		"bytes=10-":                    "bytes */10",
		"bytes=99999999999999999999-":  "bytes */10",
	} {
		part, err := ParseRange(header)
		offset, length := part.Within(10)
		h := http.Header{}
		SetContentRange(h, offset, length, 10)
		if got := h.Get("Content-Range"); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", header, got, err, want)
		}
	}
}

func TestMalformedRangesAreRefused(t *testing.T) {
	for _, header := range []string{"bytes=4-2", "bytes=0-1,3-4", "lines=1-2", "bytes=-", "bytes=-0", "bytes=1", "bytes=+1-2", "bytes=1--2", "bytes=1-2\n"} {
		part, err := ParseRange(header)
		if _, length := part.Within(10); sandbox.CodeOf(err) != sandbox.CodeInvalid || length != 10 {
			t.Errorf("%q: got %+v, %v; want the whole file and invalid_argument", header, part, err)
		}
	}
}

func TestDownloadsAreAttachmentsWhateverTheirName(t *testing.T) {
	for _, name := range []string{"page.html", `a"; inline`, "two\r\nSet-Cookie: a=b", "résumé.pdf", "\xff"} {
		h := http.Header{"Content-Type": {"text/html"}, "Cache-Control": {"max-age=60"}}
		MarkDownload(h, "application/x-tar", name)
		disposition := h.Get("Content-Disposition")
		kind, parameters, err := mime.ParseMediaType(disposition)
		if err != nil || kind != "attachment" || parameters["filename"] != name || strings.ContainsAny(disposition, "\r\n") {
			t.Errorf("%q: the disposition is %q (%v)", name, disposition, err)
		}
		for header, want := range map[string]string{
			"Content-Type": "application/x-tar", "Content-Security-Policy": "sandbox; default-src 'none'",
			"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store",
		} {
			if got := h.Get(header); got != want {
				t.Errorf("%q: %s is %q, want %q", name, header, got, want)
			}
		}
	}
}

func TestOnlyTheOperatorSeesAnUnknownError(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	standIn := sandbox.Errorf(sandbox.CodeInternal, "the server failed")

	refusal := sandbox.NotFound("box")
	if got := Visible(fmt.Errorf("open /private: %w", refusal), standIn); got != refusal || log.Len() > 0 {
		t.Errorf("a wrapped refusal became %v, and logged %q", got, &log)
	}
	if got := Visible(errors.New("open /private"), standIn, "request_id", "req1"); got != standIn {
		t.Errorf("an unknown error became %v", got)
	}
	if !strings.Contains(log.String(), `request_id=req1 error="open /private"`) {
		t.Errorf("the log has %q", &log)
	}
}

func TestRetryAfterRoundsUp(t *testing.T) {
	for wait, want := range map[time.Duration]string{0: "", time.Millisecond: "1", 2 * time.Second: "2", 2001 * time.Millisecond: "3"} {
		h := http.Header{}
		SetRetryAfter(h, &sandbox.Error{RetryAfter: wait})
		if got := h.Get("Retry-After"); got != want {
			t.Errorf("%v: got %q, want %q", wait, got, want)
		}
	}
}

// pipeWriter is a ResponseWriter whose read deadline is that of a connection.
type pipeWriter struct {
	http.ResponseWriter
	conn net.Conn
}

func (w pipeWriter) SetReadDeadline(deadline time.Time) error {
	return w.conn.SetReadDeadline(deadline)
}

// uploadOverPipe returns the client's end of an upload, the server's end, and the guarded body.
func uploadOverPipe(t *testing.T) (client, server net.Conn, body io.Reader) {
	client, server = net.Pipe()
	t.Cleanup(func() { client.Close() })
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPut, "/", server)
	return client, server, Upload(pipeWriter{httptest.NewRecorder(), server}, r)
}

func TestAStalledUploadFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _, body := uploadOverPipe(t)
		go func() { _, _ = io.WriteString(client, "some") }()
		began := time.Now()
		got, err := io.ReadAll(body)
		if string(got) != "some" || sandbox.CodeOf(err) != sandbox.CodeInvalid || time.Since(began) != uploadStallTimeout {
			t.Errorf("read %q and %v after %v", got, err, time.Since(began))
		}
	})
}

func TestASlowUploadSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _, body := uploadOverPipe(t)
		go func() {
			defer client.Close()
			for range 3 {
				time.Sleep(uploadStallTimeout - time.Second)
				_, _ = io.WriteString(client, "x")
			}
		}()
		if got, err := io.ReadAll(body); string(got) != "xxx" || err != nil {
			t.Errorf("read %q, %v", got, err)
		}
	})
}

func TestNoDeadlineRunsBetweenReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server, body := uploadOverPipe(t)
		go func() { _, _ = io.WriteString(client, "ab") }()
		one := make([]byte, 1)
		if _, err := body.Read(one); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * uploadStallTimeout)
		if _, err := server.Read(one); err != nil {
			t.Errorf("the connection timed out while its consumer was busy: %v", err)
		}
	})
}
