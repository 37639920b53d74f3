# `make bench` runs every row. `make bench BENCH='-n 20 hit miss'` passes flags and names rows.
.PHONY: bench
bench: build node-modules
	$(GO_BUILD) -o bin/bench ./bench
	$(SUDO) bin/bench $(BENCH)
