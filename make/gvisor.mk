# runsc and the programs that it starts, built from the module pinned in tools/gvisor.
# A build takes minutes, so it is cached under a key that covers the pin and the recipe.
GVISOR_KEY := $(shell { echo $(ARCH); cat tools/gvisor/go.mod tools/gvisor/go.sum tools/gvisor/build.sh; } | cksum | cut -d' ' -f1)
GVISOR_CACHE := $(TOOLS)/gvisor-$(GVISOR_KEY)

.PHONY: gvisor
gvisor:
	@test -d '$(GVISOR_CACHE)' || GOARCH=$(ARCH) tools/gvisor/build.sh '$(GVISOR_CACHE)'
	@mkdir -p $(HELPERS)/gvisor-bin
	@for program in runsc $$(cd '$(GVISOR_CACHE)' && echo gvisor-bin/*); do \
		cmp -s '$(GVISOR_CACHE)'/$$program $(HELPERS)/$$program || \
		install '$(GVISOR_CACHE)'/$$program $(HELPERS)/$$program || exit; \
	done
