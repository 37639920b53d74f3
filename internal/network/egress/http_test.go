//go:build e2e

package egress_test

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/coder/websocket"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/brig-sandbox/brig/internal/network/egress/egresstest"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const secret = "sk-Live-0123456789"

// newSecretRig allows every site, and sends the secret to site.test.
func newSecretRig(t *testing.T) *rig {
	r := newRig(t, sandbox.Egress{Inject: []sandbox.Injection{
		{Host: "site.test", Headers: map[string]string{"x-key": "Key ${secrets.key}", "X-Plain": "visible"}},
		{Host: "*.site.test", BasicAuth: &sandbox.Credentials{Username: "git", Password: "${e2b.secrets.KEY}"}},
		{Host: "*.deep.site.test", Headers: map[string]string{"X-Key": "${secrets.missing}"}},
	}})
	r.secrets.Store("key", secret)
	return r
}

func TestRequestsAndAnswersPassUnchanged(t *testing.T) {
	r := newRig(t, only("site.test"))
	path := handle(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.Header()["Content-Type"] = nil
		w.Header().Set("Trailer", "Seen")
		for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
			fmt.Fprintln(w, lines.Text())
		}
		w.Header().Set("Seen", fmt.Sprint(r.ProtoMajor, " ", r.URL.RawQuery, " ", r.Header.Get("X-Forwarded-For"), " ", r.Trailer.Get("Sum")))
	})
	for _, scheme := range []string{"http", "https"} {
		for _, major := range []int{1, 2} {
			body, upload := io.Pipe()
			request := must(http.NewRequest("POST", scheme+"://site.test"+path+"?a=1;b=%zz", body))
			request.Header.Set("X-Forwarded-For", "guest")
			request.Trailer = http.Header{"Sum": {"42"}}
			go fmt.Fprintln(upload, "one")
			response := must(r.client(major).Do(request))
			answers := bufio.NewReader(response.Body)
			// Each line comes back before the next is sent.
			got := must(answers.ReadString('\n'))
			fmt.Fprintln(upload, "two")
			got += must(answers.ReadString('\n'))
			upload.Close()
			got += string(must(io.ReadAll(answers))) + response.Trailer.Get("Seen") + response.Header.Get("Content-Type")
			if want := fmt.Sprintf("one\ntwo\n%d a=1;b=%%zz guest 42", major); got != want {
				t.Errorf("%s, HTTP/%d: got %q, want %q", scheme, major, got, want)
			}
		}
	}
}

func TestGRPC(t *testing.T) {
	type text = wrapperspb.StringValue
	path := "/" + newToken() + "/Echo"
	world.Mux.Handle(path, connect.NewBidiStreamHandler(path, func(_ context.Context, stream *connect.BidiStream[text, text]) error {
		for {
			message, err := stream.Receive()
			if err != nil {
				return connect.NewError(connect.CodeAborted, err)
			}
			if err := stream.Send(wrapperspb.String(stream.RequestHeader().Get("X-Key") + message.Value)); err != nil {
				return err
			}
		}
	}))
	r := newSecretRig(t)
	stream := connect.NewClient[text, text](r.client(2), "https://site.test"+path, connect.WithGRPC()).CallBidiStream(t.Context())
	// These end as the secret begins, and must not be held back for it.
	for _, message := range []string{" yes", " task"} {
		if err := stream.Send(wrapperspb.String(message)); err != nil {
			t.Fatal(err)
		}
		if got := must(stream.Receive()).Value; got != "Key "+strings.Repeat("*", len(secret))+message {
			t.Errorf("received %q", got)
		}
	}
	_ = stream.CloseRequest()
	if _, err := stream.Receive(); connect.CodeOf(err) != connect.CodeAborted {
		t.Errorf("the stream ended with %v, want the server's status", err)
	}

	// An answer of headers alone must stay one frame, which a client sees as an empty body.
	bare := handle(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Grpc-Status", "5") })
	if response := must(r.client(2).Get("https://site.test" + bare)); response.ContentLength != 0 {
		t.Errorf("the answer has length %d", response.ContentLength)
	}
}

func TestWebSocket(t *testing.T) {
	path := handle(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Echo", r.Header.Get("X-Key"))
		socket := must(websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1}))
		defer socket.CloseNow() //nolint:errcheck // The client judges.
		for kind, data, err := socket.Read(r.Context()); err == nil; kind, data, err = socket.Read(r.Context()) {
			_ = socket.Write(r.Context(), kind, append([]byte(r.Header.Get("X-Key")), data...))
		}
	})
	r := newSecretRig(t)
	socket, response, err := websocket.Dial(t.Context(), "wss://site.test"+path,
		&websocket.DialOptions{HTTPClient: r.client(1), CompressionMode: websocket.CompressionContextTakeover})
	if err != nil {
		t.Fatal(err)
	}
	masked := "Key " + strings.Repeat("*", len(secret))
	_ = socket.Write(t.Context(), websocket.MessageText, []byte(" yes"))
	if _, data, err := socket.Read(t.Context()); err != nil || string(data) != masked+" yes" || response.Header.Get("Echo") != masked {
		t.Errorf("read %q, %v, after %v", data, err, response.Header)
	}
	r.apply(only())
	if _, _, err := socket.Read(t.Context()); err == nil {
		t.Error("the socket outlived its permission")
	}
}

func TestSecretGoesOnlyToItsHostOverTLS(t *testing.T) {
	r := newSecretRig(t)
	redirect := handle(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.URL.Query().Get("to")+"?"+r.URL.Query().Get("a")+r.URL.Query().Get("b"), http.StatusTemporaryRedirect)
	})
	credentials := func(method, address string) string {
		token := newToken()
		if strings.Contains(address, redirect) {
			r.fetch(method, address+"&a="+token[:9]+"&b="+token[9:])
		} else {
			r.fetch(method, address+"?"+token)
		}
		for _, receipt := range world.Received(token) {
			return receipt.Header.Get("X-Key") + receipt.Header.Get("Authorization")
		}
		return "nothing"
	}
	for _, method := range []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "PROPFIND"} {
		if got := credentials(method, "https://site.test/"); got != "Key "+secret {
			t.Errorf("%s carried %q", method, got)
		}
	}
	for address, want := range map[string]string{
		"https://a.site.test/":                                "Basic " + base64.StdEncoding.EncodeToString([]byte("git:"+secret)),
		"http://site.test/":                                   "",
		"https://cotenant.test/":                              "",
		"https://a.deep.site.test/":                           "nothing",
		"https://site.test:" + egresstest.UntrustedPort + "/": "nothing",
		"https://site.test" + redirect + "?to=" + url.QueryEscape("https://other.test/"): "",
	} {
		if got := credentials("GET", address); got != want {
			t.Errorf("%s received %q, want %q", address, got, want)
		}
	}
	fronted := newToken()
	send(r.dialTLS("site.test:443", "site.test"), get("cotenant.test", fronted))
	if got := world.Received(fronted)[0].Header.Get("X-Key"); got != "" {
		t.Errorf("another Host received %q", got)
	}

	r.secrets.Store("key", "rotated")
	if got := credentials("GET", "https://site.test/"); got != "Key rotated" {
		t.Errorf("after a rotation: %q", got)
	}
	log := r.gateway.Decisions("sb", 0)
	if strings.Contains(fmt.Sprint(log), secret) || !slices.Equal(log[len(log)-1].Secrets, []string{"key"}) {
		t.Errorf("want secrets logged by name alone: %+v", log)
	}
}

func TestEchoOfASecretIsMasked(t *testing.T) {
	r := newSecretRig(t)
	path := handle(func(w http.ResponseWriter, r *http.Request) {
		echo := r.Header.Get("X-Key") + r.Header.Get("Authorization") + " " + r.Header.Get("X-Plain")
		coding := r.URL.RawQuery
		if coding == "garbage" {
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprintf(conn, "%s\r\n\r\n", strings.ReplaceAll(echo, " ", ""))
			conn.Close()
			return
		}
		w.Header().Set("Echo", echo)
		w.Header().Set(secret, "as a name")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Content-Encoding", coding)
		w.Header().Set("Trailer", "Late-Echo")
		var out io.WriteCloser
		switch coding {
		case "gzip":
			out = gzip.NewWriter(w)
		case "deflate":
			out = zlib.NewWriter(w)
		case "zstd":
			out = must(zstd.NewWriter(w))
		default:
			for _, c := range []byte(echo) {
				_, _ = w.Write([]byte{c})
				w.(http.Flusher).Flush()
			}
		}
		if out != nil {
			_, _ = io.WriteString(out, echo)
			out.Close()
		}
		w.Header().Set("Late-Echo", echo)
	})
	want := "Key " + strings.Repeat("*", len(secret)) + " visible"
	for _, major := range []int{1, 2} {
		for _, coding := range []string{"identity", "gzip", "deflate", "zstd"} {
			var early textproto.MIMEHeader
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
				Got1xxResponse: func(_ int, header textproto.MIMEHeader) error { early = header; return nil },
			})
			response := must(r.client(major).Do(must(http.NewRequestWithContext(ctx, "GET", "https://site.test"+path+"?"+coding, nil))))
			body := string(must(io.ReadAll(response.Body)))
			got := []string{body, early.Get("Echo"), response.Header.Get("Echo"), response.Trailer.Get("Late-Echo")}
			if !slices.Equal(got, []string{want, want, want, want}) || response.Header.Get(secret)+early.Get(secret) != "" {
				t.Errorf("HTTP/%d, %s: got %q and %v", major, coding, got, response.Header)
			}
		}
	}
	for _, coding := range []string{"br", "gzip,gzip", "garbage"} {
		response, body := r.fetch("GET", "https://site.test"+path+"?"+coding)
		if response.StatusCode != http.StatusBadGateway || strings.Contains(fmt.Sprint(response.Header, body, r.gateway.Decisions("sb", 0)), secret) {
			t.Errorf("%s: %d %q", coding, response.StatusCode, body)
		}
	}
	if _, body := r.fetch("GET", "https://a.site.test"+path); strings.Trim(body, "* ") != "Basic" {
		t.Errorf("basic credentials came back as %q", body)
	}
}
