package e2b

import (
	"net/http"
	"slices"
)

// Route is one entry in the table of all that this edge serves.
type Route struct {
	// Pattern is a method and a path, as [http.ServeMux] reads them.
	Pattern string
	Auth    Auth
	// handle returns an error only if it has written nothing.
	handle func(*edge, http.ResponseWriter, *request) error
}

// Routes returns the route table.
func Routes() []Route {
	return slices.Concat(
		sandboxRoutes(),
		snapshotRoutes(),
		templateRoutes(),
		volumeRoutes(),
		networkRoutes(),
		secretRoutes(),
		insideRoutes(),
		interpreterRoutes(),
	)
}

func sandboxRoutes() []Route {
	return []Route{
		{"POST /sandboxes", AuthKey, (*edge).createSandboxV1},
		{"POST /v2/sandboxes", AuthKey, (*edge).createSandboxV2},
		{"GET /sandboxes", AuthKey, (*edge).listRunningSandboxes},
		{"GET /v2/sandboxes", AuthKey, (*edge).listSandboxes},
		{"GET /sandboxes/{id}", AuthKey, (*edge).getSandbox},
		{"DELETE /sandboxes/{id}", AuthKey, (*edge).killSandbox},
		{"POST /sandboxes/{id}/connect", AuthKey, (*edge).connectSandbox},
		{"POST /v2/sandboxes/{id}/connect", AuthKey, (*edge).connectSandbox},
		{"POST /sandboxes/{id}/timeout", AuthKey, (*edge).setTimeout},
		{"POST /sandboxes/{id}/pause", AuthKey, (*edge).pauseSandbox},
		{"POST /sandboxes/{id}/fork", AuthKey, (*edge).forkSandbox},
		{"GET /sandboxes/{id}/metrics", AuthKey, (*edge).getMetrics},
		{"GET /sandboxes/{id}/logs", AuthKey, (*edge).getLogs},
		{"GET /teams", AuthKey, (*edge).listTeams},
	}
}

// insideRoutes are those that E2B serves from within a sandbox, on port 49983.
func insideRoutes() []Route {
	return []Route{
		{"GET /health", AuthSandboxID, (*edge).health},
		{"GET /files", AuthTokenOrSignature, (*edge).downloadFile},
		{"POST /files", AuthTokenOrSignature, (*edge).uploadFiles},
		{"POST /process.Process/{method}", AuthToken, (*edge).serveRPC},
		{"POST /filesystem.Filesystem/{method}", AuthToken, (*edge).serveRPC},
	}
}
