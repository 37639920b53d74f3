# Programs that only the tests use. One that is on PATH is used as it is.

# $(call conda,PROGRAM,PACKAGE,VERSION) installs a package from conda-forge unless its program is there.
conda = @command -v $1 >/dev/null || test -x '$(TOOLS)/$2/bin/$1' || { \
	command -v micromamba >/dev/null || { echo "This needs $2: put $1 or micromamba on PATH."; exit 1; }; \
	micromamba create --quiet --yes --prefix '$(TOOLS)/$2' --override-channels --channel conda-forge $2=$3; }

.PHONY: seaweedfs postgresql
seaweedfs:
	$(call conda,weed,seaweedfs,4.18)

postgresql:
	$(call conda,initdb,postgresql,18.6)

# The server, with the steps at which tests can have it kill itself.
.PHONY: failpoints
failpoints:
	$(GO_BUILD) -tags failpoints -ldflags '-s -w' -o bin/brig-failpoints ./cmd/brig
