# gVisor, built from the module pinned in tools/gvisor.
# A build takes minutes, so it is cached under a key that covers the pin, the patches and the recipe.
GVISOR_KEY := $(shell { echo $(ARCH); cat tools/gvisor/go.* tools/gvisor/build.sh tools/gvisor/patches/*; } | cksum | cut -d' ' -f1)
GVISOR_CACHE := $(TOOLS)/gvisor-$(GVISOR_KEY)

.PHONY: gvisor gvisor-stock
gvisor:
	@test -d '$(GVISOR_CACHE)' || GOARCH=$(ARCH) tools/gvisor/build.sh '$(GVISOR_CACHE)'
	@mkdir -p $(HELPERS)/gvisor-bin
	@for program in $$(cd '$(GVISOR_CACHE)' && echo gvisor-bin/*); do \
		cmp -s '$(GVISOR_CACHE)'/$$program $(HELPERS)/$$program || \
		install '$(GVISOR_CACHE)'/$$program $(HELPERS)/$$program || exit; \
	done

gvisor-stock:
	@test -d '$(GVISOR_CACHE)-stock' || tools/gvisor/build.sh '$(GVISOR_CACHE)-stock' stock
	@mkdir -p bin && ln -sfn '$(GVISOR_CACHE)-stock' bin/gvisor-stock
