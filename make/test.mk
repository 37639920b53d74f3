.PHONY: seed

# A data directory that is set up once, and copied for every test server.
seed: build
	$(SUDO) unshare --mount bin/brig setup --data-dir '$(TOOLS)/seed' --runtime qemu --vm-pool-gib 16
