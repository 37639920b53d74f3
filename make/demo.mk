.PHONY: demo

demo:
	scripts/install-packages run
	$(MAKE) build
	$(GO_BUILD) -o bin/brig-demo ./examples/demo
	$(SUDO) bin/brig-demo bin/brig
