version: "2"
run:
  build-tags: [firecracker, nested]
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
