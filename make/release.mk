# The oldest release, built from git's history, for the tests of upgrades.
.PHONY: release

RELEASE := f4e83df
RELEASE_DIR = $(TOOLS)/release-$(RELEASE)
# The release's own make, which gets none of this one's variables.
IN_RELEASE = env -u MAKEFLAGS -u VERSION -u DIST make -C '$(RELEASE_DIR)'

release: $(RELEASE_DIR)/built

$(RELEASE_DIR)/built:
	@git cat-file -e '$(RELEASE)^{commit}' || { echo 'The tests of upgrades need the whole history: git fetch --unshallow'; exit 1; }
	rm -rf '$(RELEASE_DIR)'
	git clone --quiet --no-checkout . '$(RELEASE_DIR)'
	git -C '$(RELEASE_DIR)' checkout --quiet $(RELEASE)
	$(IN_RELEASE) build
	touch '$@'
