# Many short processes and small files, with no network: install a project's packages, build it and run its tests.
# "prepare" writes the project, and is not timed. "run" does the work in a new directory.
set -eu
origin=$HOME/bench-javascript

prepare() {
	rm -rf "$origin"
	mkdir -p "$origin"
	cd "$origin"
	node - <<'JAVASCRIPT'
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");

const PACKAGES = 8, MODULES = 60;
const write = (name, text) => {
  fs.mkdirSync(path.dirname(name), { recursive: true });
  fs.writeFileSync(name, text);
};
const dependencies = {};
for (let p = 0; p < PACKAGES; p++) {
  const modules = Array.from({ length: MODULES }, (_, m) => `lib/group${m % 6}/price${m}.js`);
  modules.forEach((name, m) => write(`package/${name}`, `module.exports = (count) => count * ${m} + ${p};\n`));
  write("package/index.js", `module.exports = [${modules.map((name) => `require("./${name}")`)}];\n`);
  write("package/package.json", JSON.stringify({ name: `prices${p}`, version: "1.0.0" }));
  execFileSync("tar", ["-czf", `prices${p}.tgz`, "--remove-files", "package"]);
  dependencies[`prices${p}`] = `file:prices${p}.tgz`;
  write(`src/page${p}.js`, `exports.total = (count) => require("prices${p}")[3](count) + PAGE;\n`);
  write(`test/page${p}.test.js`,
    `require("node:test")("total", () => require("node:assert").equal(require("../dist/page${p}.js").total(2), ${2 * p + 6}));\n`);
}
write("build.js", `const fs = require("node:fs"), name = process.argv[2];
require("prices" + name.match(/\\d+/));
fs.writeFileSync("dist/" + name, fs.readFileSync("src/" + name, "utf8").replace("PAGE", name.match(/\\d+/)));\n`);
write("package.json", JSON.stringify({
  dependencies,
  scripts: {
    build: "mkdir dist && for page in src/*; do name=$(basename $page) && node build.js $name && gzip -k dist/$name && sha256sum dist/$name || exit; done",
    test: "node --test test/",
  },
}));
JAVASCRIPT
}

run() {
	work=$(mktemp -d "$HOME/bench-work.XXXXXX")
	cp -r "$origin/." "$work"
	cd "$work"
	export npm_config_cache=$work/.cache npm_config_offline=true npm_config_update_notifier=false
	npm install --no-audit --no-fund >/dev/null
	npm run build >/dev/null
	npm test >/dev/null
	cd /
	rm -rf "$work"
}

"$1"
