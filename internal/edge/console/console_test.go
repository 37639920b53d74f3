package console

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestHandlesOnlyItsOwnRequests(t *testing.T) {
	for _, c := range []struct {
		method, path, accept string
		want                 bool
	}{
		{"GET", "/", "text/html,*/*", true},
		{"GET", "/", "*/*", false},
		{"POST", "/", "text/html", false},
		{"GET", "/console", "", true},
		{"GET", "/console/main.js", "", true},
		{"GET", "/consoles", "text/html", false},
		{"GET", "/sandboxes", "text/html", false},
	} {
		r := httptest.NewRequestWithContext(t.Context(), c.method, c.path, nil)
		r.Header.Set("Accept", c.accept)
		if got := Handles(r); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestServesNothingOutsideTheBundle(t *testing.T) {
	for request, want := range map[string]int{
		"GET /console":                   http.StatusFound,
		"POST /console/":                 http.StatusMethodNotAllowed,
		"GET /console/missing.js":        http.StatusNotFound,
		"GET /console/../unbuilt.txt":    http.StatusNotFound,
		"GET /console/..%2funbuilt.txt":  http.StatusNotFound,
		"GET /console//example.com/page": http.StatusNotFound,
	} {
		method, path, _ := strings.Cut(request, " ")
		w := httptest.NewRecorder()
		Serve(w, httptest.NewRequestWithContext(t.Context(), method, path, nil))
		if w.Code != want || w.Header().Get("Content-Security-Policy") != policy {
			t.Errorf("%s: got %d with %v, want %d and the content policy", request, w.Code, w.Header(), want)
		}
	}
}
