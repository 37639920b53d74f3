.PHONY: demo

DEMO_LOG = bin/demo.log
# $(call quietly,MESSAGE,COMMAND) shows a message in place of the command's output.
quietly = @echo '$1' && { $2; } >>$(DEMO_LOG) 2>&1 || { tail -n 5 $(DEMO_LOG); echo 'That failed. All of its output is in $(DEMO_LOG).'; exit 1; }

demo:
	@mkdir -p bin && : >$(DEMO_LOG)
	$(call quietly,Installing the packages that are missing.,scripts/install-packages run)
	$(call quietly,Building brig and gVisor. The first build takes a few minutes.,$(MAKE) build && $(GO_BUILD) -o bin/brig-demo ./examples/demo)
	@$(SUDO) bin/brig-demo bin/brig $(DEMO_LOG)
