# Each file in make/ adds the targets of one job.
.DEFAULT_GOAL := build
.DELETE_ON_ERROR:

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
MODULE := github.com/brig-sandbox/brig
# `make ARCH=arm64 dist-server` builds the server for another architecture, in a folder of its own.
HOST_ARCH := $(shell go env GOHOSTARCH)
ARCH = $(HOST_ARCH)
BIN := bin$(if $(filter-out $(HOST_ARCH),$(ARCH)),/linux/$(ARCH))
# The programs that brig starts. It looks for them beside itself, or in ../libexec/brig.
HELPERS := $(BIN)/libexec
GO_BUILD := CGO_ENABLED=0 go build -trimpath
BRIG_LDFLAGS = -s -w -X $(MODULE)/internal/lib/version.Version=$(VERSION)
# What the build and the tests make once, and keep.
TOOLS := $(or $(BRIG_TEST_CACHE),$(CURDIR)/.cache)
# Prefixes the commands that need root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env env PATH="$(PATH)")

.PHONY: build brig guest clean
build: brig guest gvisor

brig:
	GOARCH=$(ARCH) $(GO_BUILD) -ldflags '$(BRIG_LDFLAGS)' -o $(BIN)/brig ./cmd/brig

guest:
	GOARCH=$(ARCH) $(GO_BUILD) -buildvcs=false -ldflags '-s -w' -o $(HELPERS)/brig-guest ./cmd/brig-guest

clean:
	rm -rf bin dist

include make/*.mk
