package relay

import (
	"net/http"
	"net/http/httputil"
)

// ServeProxy serves a request through proxy as a pipe would: the request and
// the answer may stream at once, each piece is sent as it comes, and no
// Content-Type is guessed. The proxy's FlushInterval must be zero, since an
// early flush would break gRPC's answers that consist of headers alone.
func ServeProxy(proxy *httputil.ReverseProxy, w http.ResponseWriter, r *http.Request) {
	controller := http.NewResponseController(w)
	// HTTP/2 is always full duplex.
	_ = controller.EnableFullDuplex()
	proxy.ServeHTTP(pipeWriter{w, controller}, r)
}

type pipeWriter struct {
	http.ResponseWriter
	controller *http.ResponseController
}

func (w pipeWriter) WriteHeader(status int) {
	if _, stated := w.Header()["Content-Type"]; !stated {
		w.Header()["Content-Type"] = nil
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w pipeWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	if err == nil {
		err = w.controller.Flush()
	}
	return n, err
}

func (w pipeWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
