# make test-nested [FIRECRACKER=path] [PACKAGES='./internal/driver/cgroup ...'] [RUN=pattern]
# runs tests inside an emulated machine, whose CPU gives it a KVM of its own.
.PHONY: test-nested

# The build tag that adds the suites on real Firecracker to `make test-all`, on a host that can run them.
REAL_FIRECRACKER = $(shell grep -qwE 'vmx|svm' /proc/cpuinfo && command -v firecracker >/dev/null && echo firecracker)

MICROVM := ./internal/driver/microvm
test-nested: PACKAGES ?= $(MICROVM)/$(if $(FIRECRACKER),firecracker,qemu) ./internal/driver/cgroup ./e2e/microvm ./e2e/network
test-nested: test-packages seed-vm
	rm -rf bin/nested
	CGO_ENABLED=0 go test -c -trimpath -tags 'e2e full firecracker' -o bin/nested/ $(PACKAGES)
	$(SUDO) go test -tags nested -count=1 -v -timeout 6h ./e2e/nested -args -firecracker '$(abspath $(FIRECRACKER))' \
		-programs '$(addsuffix .test,$(notdir $(PACKAGES)))' -inner.run '$(value RUN)'
