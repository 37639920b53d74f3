"""One run of a cell. Its events are kept, so that a reader can come back for the rest."""

import asyncio
import json
from collections.abc import AsyncIterator

from kernel import Event

MAX_OUTPUT_BYTES = 32 << 20
# What an exception's parts are cut to.
MAX_EXCEPTION_TEXT = 64 << 10


def encode(event: Event) -> bytes:
    try:
        return json.dumps(event, allow_nan=False).encode() + b"\n"
    except ValueError:
        return encode(json.loads(json.dumps(event), parse_constant=lambda _: None))


class Execution:
    def __init__(self) -> None:
        self.task: asyncio.Task[None] | None = None
        # Why the cell was asked to stop: "interrupted" or "timeout".
        self.stopped_for = ""
        self.failed = False
        self.truncated = False
        self.ended = False
        self._lines: list[bytes] = []
        self._size = 0
        self._grew = asyncio.Event()

    def emit(self, event: Event) -> None:
        if event["type"] == "exception":
            self.failed = True
            event["exception"] = {name: text[-MAX_EXCEPTION_TEXT:] for name, text in event["exception"].items()}
        line = encode(event)
        allowance = MAX_OUTPUT_BYTES if event["type"] != "exception" else MAX_OUTPUT_BYTES + (2 << 20)
        if self._size + len(line) > allowance or (self.truncated and event["type"] != "exception"):
            self.truncated = True
            return
        self._size += len(line)
        self._append(line)

    def end(self, event: Event) -> None:
        self.ended = True
        self._append(encode(event))

    def _append(self, line: bytes) -> None:
        self._lines.append(line)
        self._grew.set()

    async def follow(self, skip: int) -> AsyncIterator[bytes]:
        while True:
            while skip < len(self._lines):
                skip += 1
                yield self._lines[skip - 1]
            if self.ended:
                return
            self._grew.clear()
            await self._grew.wait()
