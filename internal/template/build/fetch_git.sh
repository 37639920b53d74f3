# Checks out $ref of the repository at $url in the directory $1. The commit must begin with $checksum.
set -eu
export GIT_TERMINAL_PROMPT=0 GIT_SSH_COMMAND='ssh -o BatchMode=yes'
git -c init.defaultBranch=main init --quiet --template= "$1"
cd "$1"
git remote add -- origin "$url"
if git fetch --quiet --depth=1 -- origin "$ref" 2>/dev/null; then
	grep -q "^[0-9a-f]*[[:space:]]*tag '" .git/FETCH_HEAD && git update-ref "refs/tags/${ref#refs/tags/}" FETCH_HEAD
	revision=FETCH_HEAD
else
	# Plain web servers serve no part of a history, and no server takes a shortened commit id.
	git fetch --quiet --update-head-ok --tags -- origin '+refs/heads/*:refs/heads/*' +HEAD:refs/remotes/origin/HEAD
	test "$ref" = HEAD && ref=origin/HEAD
	revision=$(git rev-parse --quiet --verify "$ref^{commit}") || { echo "The repository has no $ref." && exit 1; }
fi
git checkout --quiet --force --detach "$revision"
found=$(git rev-parse HEAD)
case $found in
"$checksum"*) ;;
*) echo "The commit is $found, not $checksum." && exit 1 ;;
esac
if "$submodules"; then
	git submodule --quiet update --init --recursive
fi
if "$keep"; then
	rm -rf .git/FETCH_HEAD .git/logs
	# An address may hold a password.
	git remote set-url -- origin "$(printf %s "$url" | sed -E 's|^(https?://)[^/]*@|\1|')"
else
	find . -name .git -prune -exec rm -rf {} +
fi
