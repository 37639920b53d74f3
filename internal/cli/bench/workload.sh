# File-heavy work with no network: clone a repository, install it, build it and run its tests.
# "prepare" writes the repository, and is not timed. "run" does the work in a new directory.
set -eu
origin=$HOME/bench-origin

prepare() {
	rm -rf "$origin"
	mkdir -p "$origin/native" "$origin/shop" "$origin/tests"
	cd "$origin"
	python3 - <<'PYTHON'
from pathlib import Path

MODULES, SOURCES, FUNCTIONS = 400, 40, 12
for m in range(MODULES):
    Path(f"shop/part{m}.py").write_text(
        "".join(f"def price{f}(count):\n    return count * {m} + {f}\n\n\n" for f in range(FUNCTIONS)))
    Path(f"tests/test_part{m}.py").write_text(
        f"import unittest\nfrom shop import part{m}\n\n\nclass Test(unittest.TestCase):\n"
        f"    def test_price(self):\n        self.assertEqual(part{m}.price1(2), {2 * m + 1})\n")
for s in range(SOURCES):
    Path(f"native/part{s}.c").write_text("#include <stdio.h>\n#include <stdlib.h>\n" + "".join(
        f"long price{s}_{f}(long count) {{ return labs(count) * {s} + {f}; }}\n" for f in range(FUNCTIONS)))
Path("native/main.c").write_text("long price3_1(long);\nint main(void) { return price3_1(2) != 7; }\n")
Path("native/Makefile").write_text("CFLAGS = -O1\ncheck: main\n\t./main\nmain: $(patsubst %.c,%.o,$(wildcard *.c))\n")
Path("shop/__init__.py").touch()
PYTHON
	git init -q .
	git add .
	git -c user.name=bench -c user.email=bench@example.com commit -q -m 'Open the shop'
}

run() {
	work=$(mktemp -d "$HOME/bench-work.XXXXXX")
	git clone -q --no-local "$origin" "$work"
	cd "$work"
	python3 -m venv .venv
	site=$(echo .venv/lib/python*/site-packages)
	mv shop "$site"
	.venv/bin/python -m compileall -q "$site/shop"
	make -s -C native
	.venv/bin/python -m unittest discover -q -s tests
	cd /
	rm -rf "$work"
}

"$1"
