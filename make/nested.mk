# make test-nested [FIRECRACKER=path] [PACKAGES='./internal/driver/cgroup ...'] [RUN=pattern]
# runs tests inside an emulated machine, whose CPU gives it a KVM of its own.
.PHONY: test-nested

# The build tag that adds the suites on real Firecracker to `make test`, on a host that can run them.
REAL_FIRECRACKER = $(shell grep -qwE 'vmx|svm' /proc/cpuinfo && command -v firecracker >/dev/null && echo firecracker)

MICROVM := ./internal/driver/microvm
test-nested: PACKAGES ?= $(MICROVM)/$(if $(FIRECRACKER),firecracker,qemu) ./internal/driver/cgroup ./e2e/microvm
test-nested: seed
	rm -rf bin/nested
	CGO_ENABLED=0 go test -c -trimpath -tags firecracker -o bin/nested/ $(PACKAGES)
	$(SUDO) go test -tags nested -count=1 -v -timeout 4h ./e2e/nested -args -firecracker '$(abspath $(FIRECRACKER))' \
		-programs '$(addsuffix .test,$(notdir $(PACKAGES)))' -inner.run '$(value RUN)'
