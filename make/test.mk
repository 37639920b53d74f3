.PHONY: test test-packages seed test-unit test-e2e

# The runtimes of the end-to-end tests. Without hardware virtualization QEMU emulates the CPU.
export BRIG_TEST_RUNTIMES ?= gvisor,qemu$(if $(REAL_FIRECRACKER),$(comma)firecracker)
comma := ,
# Only the test programs run as root, so the build cache stays the user's.
GO_TEST = go test -trimpath -count=1 -timeout 20m -tags '$(REAL_FIRECRACKER)' $(if $(SUDO),-exec '$(subst ",,$(SUDO))')

test: test-packages
	$(MAKE) test-unit test-e2e

test-packages:
	scripts/install-packages test

# A data directory that is set up once, and copied for every test server.
seed: build
	$(SUDO) unshare --mount bin/brig setup --data-dir '$(TOOLS)/seed' --runtime qemu --vm-pool-gib 16 --template code-interpreter-v1
	$(if $(REAL_FIRECRACKER),$(SUDO) unshare --mount bin/brig setup --data-dir '$(TOOLS)/seed' --runtime firecracker --vm-pool-gib 16)

test-unit: seed seaweedfs postgresql
	CGO_ENABLED=1 $(GO_TEST) -race $$(go list ./... | grep -v '/e2e/')

test-e2e: seed seaweedfs postgresql failpoints node-modules
	CGO_ENABLED=1 go build -trimpath -race -o bin/brig-race ./cmd/brig
	CGO_ENABLED=0 $(GO_TEST) ./e2e/...
