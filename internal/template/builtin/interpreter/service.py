"""The code interpreter's service, on a Unix socket that the host reaches through the agent.

A connection carries one request, a line of JSON, and its answer: one line, or
for an execution its events. Snapshots keep old services, so a field may be
added but never given a new meaning.
"""

import asyncio
import contextlib
import fcntl
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

from context import Context
from execution import Execution, encode
from jupyter_kernel import JupyterKernel, installed_kernels
from kernel import Event, Kernel, RequestError
from pipe_kernel import BashKernel, NodeKernel

VERSION = 1
DEFAULT_CWD = "/home/user"
MAX_CONTEXTS = 64
MAX_PENDING = 256
# How many ended executions wait for a reader that has not confirmed them.
MAX_UNCLAIMED = 8
MAX_REQUEST_BYTES = 64 << 20
ALIASES = {"": "python", "py": "python", "python3": "python", "js": "javascript", "ts": "typescript", "sh": "bash", "ir": "r"}

Request = dict[str, Any]


def failure(cause: Exception) -> Event:
    if isinstance(cause, RequestError):
        return {"error": {"code": cause.code, "message": str(cause)}}
    traceback.print_exception(cause)
    return {"error": {"code": "unavailable", "message": f"the interpreter failed: {cause!r}"}}


def language_of(request: Request) -> str:
    name = str(request.get("language", "")).lower()
    return ALIASES.get(name, name)


class Service:
    def __init__(self, run_dir: str) -> None:
        self._run_dir = run_dir
        self._contexts: dict[str, Context] = {}
        self._executions: dict[str, tuple[Context, Execution]] = {}

    def _kernel_maker(self, language: str) -> Callable[[], Kernel]:
        if language in ("javascript", "typescript"):
            return lambda: NodeKernel(language)
        if language == "bash":
            return lambda: BashKernel(self._run_dir)
        kernels = installed_kernels()
        if language not in kernels:
            known = ", ".join(sorted({ALIASES.get(name, name) for name in kernels} | {"javascript", "typescript", "bash"}))
            raise RequestError("invalid_argument", f"the sandbox has no kernel for {language[:80]!r}: it has {known}")
        return lambda: JupyterKernel(kernels[language], self._run_dir)

    def _add(self, context_id: str, language: str, cwd: str) -> Context:
        if len(self._contexts) >= MAX_CONTEXTS:
            raise RequestError("too_large", f"the sandbox already has {MAX_CONTEXTS} contexts: remove one first")
        if not os.path.isdir(cwd):
            raise RequestError("invalid_argument", f"the working directory {cwd} does not exist")
        self._contexts[context_id] = Context(context_id, language, cwd, self._kernel_maker(language))
        return self._contexts[context_id]

    def default(self, language: str) -> Context:
        """A language's default context has the language's name as its id."""
        return self._contexts.get(language) or self._add(language, language, DEFAULT_CWD)

    def _find(self, context_id: str) -> Context:
        if context_id not in self._contexts:
            raise RequestError("not_found", f"context {context_id[:80]!r} was not found")
        return self._contexts[context_id]

    async def _create(self, request: Request) -> Event:
        if request["context"] not in self._contexts:
            cwd = os.path.normpath(os.path.join(DEFAULT_CWD, request.get("cwd", "")))
            context = self._add(request["context"], language_of(request), cwd)
            try:
                await context.restart()
            except RequestError:
                self._contexts.pop(context.id, None)
                raise
        return {"contexts": [self._find(request["context"]).describe()]}

    async def _manage(self, request: Request) -> Event:
        match request["op"]:
            case "list":
                return {"contexts": [context.describe() for context in self._contexts.values()]}
            case "create":
                return await self._create(request)
            case "remove":
                await self._contexts.pop(self._find(request["context"]).id).remove()
            case "restart":
                await self._find(request["context"]).restart()
            case "interrupt":
                await self._find(request["context"]).interrupt()
            case "cancel":
                if found := self._executions.get(request["execution"]):
                    await found[0].interrupt(found[1])
            case op:
                raise RequestError("unsupported", f"this sandbox's interpreter has no {op!r}")
        return {}

    def _execution(self, request: Request) -> Execution:
        """Returns the execution with the request's id, which it starts unless the request resumes one."""
        if found := self._executions.get(request["execution"]):
            return found[1]
        if request.get("resume"):
            raise RequestError("unavailable", "the interpreter was restarted while the cell ran, and its variables are gone")
        ended = [key for key, (_, execution) in self._executions.items() if execution.ended]
        if len(self._executions) - len(ended) >= MAX_PENDING:
            raise RequestError("too_large", f"{MAX_PENDING} cells are already waiting")
        for key in ended[:-MAX_UNCLAIMED]:
            del self._executions[key]
        context = self._find(request["context"]) if request.get("context") else self.default(language_of(request))
        execution = Execution()
        self._executions[request["execution"]] = context, execution

        async def run() -> None:
            try:
                execution.end({"type": "end", "end": await context.run(execution, request)})
            except Exception as cause:
                execution.end(failure(cause))

        execution.task = asyncio.create_task(run())
        return execution

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            try:
                request = json.loads(await reader.readline())
                if request.get("version") != VERSION:
                    raise RequestError("unsupported", f"this sandbox's interpreter speaks only protocol {VERSION}")
                if request["op"] != "execute":
                    writer.write(encode(await self._manage(request)))
                    return
                execution = self._execution(request)
            except Exception as cause:
                writer.write(encode(failure(cause)))
                return
            writer.write(encode({}))
            async for line in execution.follow(request.get("skip", 0)):
                writer.write(line)
                await writer.drain()
            # An empty line confirms that the host has it all.
            if await reader.readline():
                self._executions.pop(request["execution"], None)


async def main(socket_path: str) -> None:
    # A shell that starts this in the background ignores SIGINT, and kernels would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run_dir = os.path.dirname(socket_path)
    os.makedirs(run_dir, mode=0o711, exist_ok=True)
    try:
        fcntl.flock(os.open(os.path.join(run_dir, "lock"), os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    service = Service(run_dir)
    await service.default("python").restart()
    service.default("javascript")
    server = await asyncio.start_unix_server(service.serve, socket_path, limit=MAX_REQUEST_BYTES)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
