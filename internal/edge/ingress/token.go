package ingress

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	v1 "github.com/brig-sandbox/brig/api/v1"
	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/edge/httpx"
)

// tokenCookie keeps a browser signed in to one port. It has the name of the query parameter.
const tokenCookie = v1.PortTokenParameter

var tokenHeaders = []string{v1.HeaderPortToken, "E2b-Traffic-Access-Token"}

// presentedTokens returns all that r offers as the port token.
func presentedTokens(r *http.Request, t target) []string {
	tokens := r.URL.Query()[v1.PortTokenParameter]
	for _, name := range tokenHeaders {
		tokens = append(tokens, r.Header.Values(name)...)
	}
	if t.ownOrigin && !fromAnotherPage(r) {
		for _, cookie := range r.CookiesNamed(tokenCookie) {
			tokens = append(tokens, cookie.Value)
		}
	}
	return tokens
}

// fromAnotherPage reports whether a page of another origin made r, other than by
// a link. Sandboxes share a site, so a browser would send the cookie for any of them.
func fromAnotherPage(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		_, host, _ := strings.Cut(origin, "://")
		return !strings.EqualFold(host, r.Host)
	}
	site := r.Header.Get("Sec-Fetch-Site")
	return (site == "same-site" || site == "cross-site") && !isNavigation(r)
}

func isNavigation(r *http.Request) bool {
	return r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
}

// signIn moves a token from a browser's address bar into a cookie, where the
// guest's page can't read it. It reports whether it has answered.
func signIn(w http.ResponseWriter, r *http.Request, t target, visit *control.Visit) bool {
	token := r.URL.Query().Get(v1.PortTokenParameter)
	if !t.ownOrigin || r.Method != http.MethodGet || !strings.Contains(r.Header.Get("Accept"), "text/html") ||
		!visit.IsPortToken(token) {
		return false
	}
	http.SetCookie(w, &http.Cookie{Name: tokenCookie, Value: token, Path: "/", HttpOnly: true, Secure: httpx.OverTLS(r), SameSite: http.SameSiteLaxMode})
	// Naming the host keeps a path that starts with two slashes from leading elsewhere.
	to := url.URL{Host: r.Host, Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: without(r.URL.RawQuery, "&", v1.PortTokenParameter)}
	w.Header().Set("Location", to.String())
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(http.StatusSeeOther)
	return true
}

// removeTokens keeps the port token from the guest.
func removeTokens(r *http.Request) {
	for _, name := range tokenHeaders {
		r.Header.Del(name)
	}
	r.URL.RawQuery = without(r.URL.RawQuery, "&", v1.PortTokenParameter)
	cookies := strings.TrimSpace(without(strings.Join(r.Header.Values("Cookie"), "; "), ";", tokenCookie))
	r.Header.Del("Cookie")
	if cookies != "" {
		r.Header.Set("Cookie", cookies)
	}
}

// without removes a name from a list of name=value pairs, and leaves the rest as it is.
func without(pairs, separator, name string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(pairs, separator), func(pair string) bool {
		return strings.HasPrefix(strings.TrimSpace(pair), name+"=")
	}), separator)
}
