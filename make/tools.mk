# Programs that only the tests use. One that is on PATH is used as it is.
TOOLS := $(or $(BRIG_TEST_CACHE),$(CURDIR)/.cache)

.PHONY: seaweedfs
seaweedfs:
	@command -v weed >/dev/null || test -x '$(TOOLS)/seaweedfs/bin/weed' || { \
		command -v micromamba >/dev/null || { echo "The tests need SeaweedFS: put weed or micromamba on PATH."; exit 1; }; \
		micromamba create --quiet --yes --prefix '$(TOOLS)/seaweedfs' --override-channels --channel conda-forge seaweedfs=4.18; }

# The server, with the steps at which tests can have it kill itself.
.PHONY: failpoints
failpoints:
	$(GO_BUILD) -tags failpoints -ldflags '-s -w' -o bin/brig-failpoints ./cmd/brig
