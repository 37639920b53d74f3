# brig's settings. Each key is a flag of `brig serve`, whose --help lists them all.
# A flag or a BRIG_ variable wins over this file. After a change:
#
#     sudo systemctl restart brig
#
# Sandboxes run on meanwhile. The values shown are the defaults, unless marked as examples.

# All that the server stores. If you move it, set BRIG_DATA_DIR for `brig env` too.
#data-dir: /var/lib/brig

# Where the API, the console and sandboxes' ports are served.
#listen: 127.0.0.1:7070

# Examples: use TLS before you listen on another address. A sandbox's port is served as PORT-ID.domain.
#tls-cert: /etc/brig/cert.pem
#tls-key: /etc/brig/key.pem
#domain: sandboxes.example.com

# auto, firecracker, qemu or gvisor. `sudo brig doctor` says what this host can run.
#runtime: auto
# Refuse to start unless sandboxes get hardware virtual machines.
#require-vm: false

# Where the file system can't clone files, brig makes one that can, in a file.
#disk-pool: true
# Example: its size. The default is 80% of the free space.
#disk-pool-gib: 100
# Example: disk for what can be made again, such as roots. The default is a quarter of the disk.
#cache-size: 50GiB

# Warm sandboxes kept ready, and the most in memory at once.
#pool-size: 4
#max-sandboxes: 1000
# Machines kept started with no template, for whatever starts next.
#blank-machines: 2
# Example: disk that no one team may use up. The default is a tenth of the disk, from 512MiB to 4GiB.
#disk-reserve: 16GiB

# For a sandbox whose request and template name none.
#default-cpus: 2
#default-memory: 512MiB
#default-disk: 10GiB
#idle-timeout: 15m

# Rolling snapshots: the least time between two, and how long they are kept.
#snapshot-interval: 1m
#snapshot-retention: 168h

# Examples: a proxy for all outside connections, and a mirror for the built-in templates and the guest kernel.
#egress-proxy: http://proxy.example.com:3128
#debian-mirror: http://mirror.example.com/debian
# Example: registries to ask first, for Docker Hub's images and for another registry's.
#registry-mirror: [https://mirror.example.com, registry.example.com=https://mirror.example.com/example]

# Example: private ranges that sandboxes' policies may reach. The default is none.
#egress-allow-private: [10.20.0.0/16]

#log-level: info
#log-format: text
