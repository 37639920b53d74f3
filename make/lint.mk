.PHONY: generate lint check-generated

generate:
	go generate ./...

lint:
	go vet ./...
	golangci-lint run

check-generated: generate
	@test -z "$$(git status --porcelain)" || { git status --short; echo 'Generated code is out of date: run make generate, and commit.'; exit 1; }
