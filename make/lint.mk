.PHONY: generate lint lint-go lint-scripts check-generated cross-build

GOLANGCI_LINT = $(or $(shell command -v golangci-lint),$(TOOLS)/golangci-lint/bin/golangci-lint)

generate:
	go generate ./...

lint: lint-go lint-scripts

lint-scripts: lint-js

lint-go:
	@test -x '$(GOLANGCI_LINT)' || GOBIN='$(TOOLS)/golangci-lint/bin' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
	CGO_ENABLED=0 GOFLAGS="$$GOFLAGS -trimpath" '$(GOLANGCI_LINT)' run

check-generated: generate
	@test -z "$$(git status --porcelain)" || { git status --short; echo 'Generated code is out of date: run make generate, and commit.'; exit 1; }

# The client for macOS and Windows, and the server for arm64. They are built, not run.
cross-build:
	GOOS=darwin GOARCH=arm64 $(GO_BUILD) -o /dev/null ./cmd/brig
	GOOS=windows GOARCH=amd64 $(GO_BUILD) -o /dev/null ./cmd/brig
	GOOS=linux GOARCH=arm64 $(GO_BUILD) ./cmd/brig ./cmd/brig-guest
