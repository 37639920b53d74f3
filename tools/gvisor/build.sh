#!/bin/sh
# usage: build.sh DIR [stock|check]
# Builds gvisor-bin/ with brig's patches, for GOARCH, into the new directory DIR, which appears whole or not at all.
# With stock it applies no patch, and adds runsc: that is the benchmarks' baseline.
# With check it only compiles the sentry's packages, unoptimized, and makes no DIR.
set -eu

mkdir -p "$(dirname "$1")"
out=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir "$work/gvisor-bin"

cd "$(dirname "$0")"
GOTOOLCHAIN=go$(sed -n 's/^go //p' go.mod)
export GOTOOLCHAIN CGO_ENABLED=0 GOWORK=off

echo "gvisor: downloading the source and its Go toolchain"
go mod download gvisor.dev/gvisor
source=$(go list -m -f '{{.Dir}}' gvisor.dev/gvisor)

cp go.mod go.sum "$work"
if [ "${2:-}" != stock ]; then
	cp -R "$source" "$work/source"
	chmod -R u+w "$work/source"
	cat patches/*.patch | patch --directory="$work/source" --strip=1 --fuzz=0 --quiet
	go mod edit -replace gvisor.dev/gvisor=./source "$work/go.mod"
fi
cd "$work"

if [ "${2:-}" = check ]; then
	go build -trimpath -gcflags 'all=-N -l -dwarf=false' gvisor.dev/gvisor/runsc/cmd/sentry/sentrycmd
	exit
fi

case $(go env GOARCH) in
"$(go env GOHOSTARCH)") cc=${CC:-cc} ;;
arm64) cc=aarch64-linux-gnu-gcc ;;
amd64) cc=x86_64-linux-gnu-gcc ;;
*) echo "gvisor: it runs on amd64 and arm64 alone" >&2 && exit 1 ;;
esac
command -v "$cc" >/dev/null || { echo "gvisor: $cc is not installed: see scripts/install-packages" >&2 && exit 1; }

# build_go PACKAGE PROGRAM prints a dot for every ten packages compiled.
build_go() {
	printf 'gvisor: building %s (minutes, the first time) ' "$2"
	go build -v -trimpath -buildvcs=false -ldflags '-s -w' -o "$work/$2" "gvisor.dev/gvisor/$1" 2>&1 | {
		count=0
		while IFS= read -r line; do
			case $line in
			*' '*) echo "$line" >&2 ;;
			*) count=$((count + 1)) && [ $((count % 10)) -ne 0 ] || printf . ;;
			esac
		done
	}
	echo
	test -x "$work/$2"
}

# build_c SOURCE PROGRAM builds a helper that runs without a C library.
build_c() {
	echo "gvisor: building $2"
	"$cc" -Os -ffreestanding -fno-stack-protector -fno-asynchronous-unwind-tables -fno-unwind-tables \
		-static -nostdlib -Wl,--build-id=none,--gc-sections,-s -o "$work/$2" "$source/$1"
}

build_c runsc/prewarmer/prewarmer.c gvisor-bin/gvisor-sentry-prewarmer
build_c runsc/procumounter/procumounter.c gvisor-bin/gvisor-proc-umounter
# The filter's generator must run on the sentry's architecture. Without it each sentry compiles its own.
if [ "${2:-}" != stock ] && [ "$(go env GOARCH)" = "$(go env GOHOSTARCH)" ]; then
	build_go runsc/boot/filter/precompile precompile
	./precompile >source/runsc/boot/filter/filter_precompiled.go
	rm precompile
fi
build_go runsc/cmd/sentry gvisor-bin/gvisor_sentry
if [ "${2:-}" = stock ]; then
	build_c runsc/fdparking/fdparking.c gvisor-bin/runsc-fd-parking
	build_go runsc runsc
fi
rm -rf source go.mod go.sum

chmod -R a+rX "$work"
# Another make may have finished the same build meanwhile.
mv -T "$work" "$out" 2>/dev/null || test -d "$out"
