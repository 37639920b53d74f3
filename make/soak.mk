# `make soak` is the long form of e2e/soak. `make soak SOAK='-soak-seed 7 -soak-operations 2000'` changes it.
.PHONY: soak
soak: seed
	CGO_ENABLED=0 $(GO_TEST) -tags e2e -timeout 0 -v ./e2e/soak -args \
		-soak-operations 10000 -soak-clients 32 -soak-fault-every 100 -soak-time 30m -soak-memory-growth 1.25 $(SOAK)
