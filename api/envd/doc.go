// Package envd holds the definitions of the RPC services that E2B's clients
// expect inside a sandbox. Its subpackages are generated from them.
package envd

//go:generate go run -C ../../tools/protogen . ../../api/envd github.com/brig-sandbox/brig/api/envd process.proto filesystem.proto
