.PHONY: generate lint lint-go lint-scripts check-generated cross-build

GOLANGCI_LINT = $(or $(shell command -v golangci-lint),$(TOOLS)/golangci-lint/bin/golangci-lint)

generate:
	go generate ./...

lint: lint-go lint-scripts

lint-scripts: lint-js

lint-go:
	$(call conda,golangci-lint,golangci-lint,2.12.2)
	CGO_ENABLED=0 GOFLAGS="$$GOFLAGS -trimpath" '$(GOLANGCI_LINT)' run

check-generated: generate
	@test -z "$$(git status --porcelain)" || { git status --short; echo 'Generated code is out of date: run make generate, and commit.'; exit 1; }

# The client for macOS and Windows, and the server for arm64. They are built, not run, so nothing is optimized.
CHECK_BUILD = $(GO_BUILD) -gcflags 'all=-N -l -dwarf=false'
cross-build:
	GOOS=darwin GOARCH=arm64 $(CHECK_BUILD) -o /dev/null ./cmd/brig
	GOOS=windows GOARCH=amd64 $(CHECK_BUILD) -o /dev/null ./cmd/brig
	GOOS=linux GOARCH=arm64 $(CHECK_BUILD) ./cmd/brig ./cmd/brig-guest
	GOARCH=arm64 tools/gvisor/build.sh '$(TOOLS)/gvisor-check' check
