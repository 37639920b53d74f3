# Downloads $url to the file $1, and checks it against $checksum if that is set.
set -eu
curl --fail --silent --show-error --location --globoff --remote-time --retry 3 --speed-limit 1 --speed-time 120 \
	--proto =http,https --proto-redir =http,https --output "$1" --url "$url"
# An empty answer makes no file.
test -e "$1" || touch "$1"
chmod 600 "$1"
test -n "$checksum" || exit 0
kind=${checksum%%:*}
found=$kind:$("${kind}sum" <"$1" | cut -d ' ' -f 1)
test "$found" = "$checksum" || { echo "The file's checksum is $found, not $checksum." && exit 1; }
