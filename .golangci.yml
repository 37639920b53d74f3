version: "2"
run:
  build-tags: [e2e, node, full, cluster, firecracker, host, kubelet, nested]
linters:
  default: standard
  enable:
    - errorlint
    - forbidigo
    - misspell
    - unconvert
  settings:
    errcheck:
      # As the preset below does for os.RemoveAll.
      exclude-functions: [github.com/brig-sandbox/brig/internal/lib/hostfs.RemoveAll]
    forbidigo:
      forbid:
        - pattern: ^os\.RemoveAll$
          msg: it descends into mounts; use hostfs.RemoveAll
        - pattern: ^exec\.Command(Context)?$
          msg: the program could change the host's mounts; use hostcmd
  exclusions:
    rules:
      # The rule is for what runs on a user's host. Monitors start in their jails' own mounts.
      - linters: [forbidigo]
        path: _test\.go$|^(e2e|bench|examples|deploy)/|^internal/(testenv|guest|cli|lib/hostcmd)/|test/|(qemu/jail|firecracker/firecracker)\.go$
    generated: lax
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
