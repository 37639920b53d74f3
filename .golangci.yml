version: "2"
run:
  build-tags: [e2e, full, cluster, firecracker, host, kubelet, nested]
linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - unconvert
  exclusions:
    generated: lax
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
