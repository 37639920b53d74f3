# The JavaScript clients that the end-to-end tests drive, and the checks of those tests.
.PHONY: node-modules lint-js

node-modules: e2e/node_modules/.package-lock.json

e2e/node_modules/.package-lock.json: e2e/package.json e2e/package-lock.json
	cd e2e && npm ci --ignore-scripts

lint-js: node-modules
	cd e2e && npx --no eslint . && npx --no tsc
