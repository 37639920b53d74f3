# The long forms of e2e/soak. `make soak SOAK='-soak-seed 7 -soak-operations 2000'` changes both.
.PHONY: soak soak-gvisor soak-qemu
SOAK_TEST = CGO_ENABLED=0 $(GO_TEST) -tags e2e -timeout 0 -v ./e2e/soak -args -soak-bucket -soak-time 1h

soak:
	$(MAKE) soak-gvisor
	$(MAKE) soak-qemu

soak-gvisor: seed seaweedfs
	$(SOAK_TEST) -soak-operations 10000 -soak-clients 32 -soak-fault-every 100 -soak-hang-timeout 30s -soak-memory-growth 1.25 $(SOAK)

soak-qemu: test-packages seed-vm seaweedfs
	$(SOAK_TEST) -soak-runtime qemu -soak-operations 500 -soak-clients 4 -soak-fault-every 20 -soak-wait 6m $(SOAK)
