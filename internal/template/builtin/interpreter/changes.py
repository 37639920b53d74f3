"""The files that a cell changed."""

import contextlib
import os
from collections import deque

MAX_ENTRIES = 20_000
SKIPPED = {"node_modules", "__pycache__"}

Listing = dict[str, tuple[int, int, int]]


def list_files(top: str) -> Listing | None:
    """Returns the files under top, but for hidden directories and caches. None means too many."""
    files: Listing = {}
    pending, seen = deque([top]), 0
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                if (seen := seen + 1) > MAX_ENTRIES:
                    return None
                if not entry.is_dir(follow_symlinks=False):
                    with contextlib.suppress(OSError):
                        stat = entry.stat(follow_symlinks=False)
                        files[entry.path] = (stat.st_size, stat.st_mtime_ns, stat.st_ino)
                elif not entry.name.startswith(".") and entry.name not in SKIPPED:
                    pending.append(entry.path)
    return files


def compare(before: Listing, after: Listing) -> list[dict[str, str]]:
    return [
        {"path": path, "change": "created" if path not in before else "removed" if path not in after else "modified"}
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path)
    ]
