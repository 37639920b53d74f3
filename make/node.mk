# The JavaScript clients that the end-to-end tests drive, and the checks of those tests.
.PHONY: node-modules newest-node lint-js

# The build tag of those tests, if Node.js is as new as the clients need. Debian 12's and Ubuntu 24.04's is not.
NEW_NODE = $(shell printf '%s\n' v20.18.1 "$$(node --version 2>/dev/null)" | sort --version-sort --check=quiet && echo node)

node-modules: e2e/node_modules/.package-lock.json
	@test '$(NEW_NODE)' || { echo "E2B's clients and Playwright need Node.js 20.18.1 or later."; exit 1; }

# E2B's newest client needs Node.js 22.19 or later. The tests find it in TOOLS.
newest-node:
	@test -x '$(TOOLS)/nodejs/bin/node' || if printf '%s\n' v22.19.0 "$$(node --version)" | sort --version-sort --check=quiet; then \
		mkdir -p '$(TOOLS)/nodejs/bin' && ln -sf "$$(command -v node)" '$(TOOLS)/nodejs/bin/node'; \
	else \
		command -v micromamba >/dev/null || { echo "This needs Node.js 22.19 or later: put it or micromamba on PATH."; exit 1; }; \
		micromamba create --quiet --yes --prefix '$(TOOLS)/nodejs' --override-channels --channel conda-forge nodejs=24; \
	fi

e2e/node_modules/.package-lock.json: e2e/package.json e2e/package-lock.json
	cd e2e && npm ci --ignore-scripts

lint-js: node-modules
	cd e2e && npx --no eslint . && npx --no tsc
