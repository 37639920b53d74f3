"""A context: a language, a directory, and a kernel that is replaced when it dies."""

import asyncio
import json
import os
import secrets
from collections.abc import Callable
from typing import Any

import changes
from execution import Execution
from kernel import Cell, Event, Kernel, KernelDiedError, RequestError, exception_event

# The agent rewrites this whenever the sandbox gets a new identity.
ACTIVATION_FILE = "/run/brig/activation.json"
# How long a cell has to obey the interrupt that its timeout sends.
KILL_DELAY = 10


def sandbox_env() -> dict[str, str]:
    """Returns the sandbox's variables, which a process born in a snapshot lacks."""
    try:
        with open(ACTIVATION_FILE) as file:
            activation = json.load(file)
    except FileNotFoundError:
        return {}
    return {"BRIG_SANDBOX_ID": activation["sandbox_id"], **(activation["env"] or {})}


class Context:
    def __init__(self, context_id: str, language: str, cwd: str, make_kernel: Callable[[], Kernel]) -> None:
        self.id, self.language, self.cwd = context_id, language, cwd
        self._make_kernel = make_kernel
        # Held while the kernel starts, runs a cell or is closed.
        self._turn = asyncio.Lock()
        self._kernel: Kernel | None = None
        self._running: Execution | None = None
        self._removed = False
        self._count = 0
        # What the kernel has been given beyond the service's own variables.
        self._env: dict[str, str] = {}

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def _close_kernel(self) -> None:
        kernel, self._kernel = self._kernel, None
        if kernel:
            await kernel.close()

    async def _ready_kernel(self) -> Kernel:
        if self._removed:
            raise RequestError("not_found", f"context {self.id!r} was removed")
        if self._kernel:
            return self._kernel
        kernel, self._env, self._count = self._make_kernel(), sandbox_env(), 0
        try:
            await kernel.start(self.cwd, os.environ | self._env)
        except (KernelDiedError, OSError) as cause:
            await kernel.close()
            raise RequestError("unavailable", f"the {self.language} kernel could not start: {cause}") from cause
        self._kernel = kernel
        return kernel

    async def restart(self) -> None:
        """Starts a new kernel in place of any other."""
        if self._kernel:
            await self._kernel.kill()
        async with self._turn:
            await self._close_kernel()
            await self._ready_kernel()

    async def remove(self) -> None:
        self._removed = True
        if self._kernel:
            await self._kernel.kill()
        async with self._turn:
            await self._close_kernel()

    async def interrupt(self, execution: Execution | None = None, reason: str = "interrupted") -> None:
        """Stops one execution, running or waiting. The default is the one that runs."""
        if execution := execution or self._running:
            execution.stopped_for = reason
            if execution is self._running and self._kernel:
                await self._kernel.interrupt()

    async def _enforce(self, execution: Execution, kernel: Kernel, timeout: float) -> None:
        await asyncio.sleep(timeout)
        await self.interrupt(execution, "timeout")
        await asyncio.sleep(KILL_DELAY)
        await kernel.kill()

    def _cell(self, kernel: Kernel, request: dict[str, Any]) -> Cell:
        if request.get("env") and not kernel.adjustable:
            raise RequestError("unsupported", f"the {self.language} kernel takes no variables for one cell: set them on the sandbox")
        before, self._env = self._env, sandbox_env() | (request.get("env") or {})
        names = [name for name in before | self._env if before.get(name) != self._env.get(name)]
        changed = {name: self._env.get(name, os.environ.get(name)) for name in names}
        return Cell(request["code"].removeprefix("\ufeff"), changed, secrets.randbits(64) if "BRIG_SANDBOX_ID" in changed else None)

    async def run(self, execution: Execution, request: dict[str, Any]) -> Event:
        """Runs a cell in its turn, and returns the summary."""
        async with self._turn:
            summary: Event = {"context_id": self.id}
            if self._kernel and not await self._kernel.alive():
                await self._close_kernel()
                summary["kernel_restarted"] = True
                execution.emit({"type": "stderr", "text": "The kernel had died and was restarted. Its variables are gone.\n"})
            kernel = await self._ready_kernel()
            before = changes.list_files(self.cwd) if request.get("track_files") else None
            died = not execution.stopped_for and not await self._execute(execution, kernel, request)
            if before is not None and (after := changes.list_files(self.cwd)) is not None:
                summary["changed_files"] = changes.compare(before, after)
            if died:
                summary["kernel_restarted"] = True
            outcome = "kernel_died" if died else "error" if execution.failed else "ok"
            return summary | {"status": execution.stopped_for or outcome, "execution_count": self._count, "truncated": execution.truncated}

    async def _execute(self, execution: Execution, kernel: Kernel, request: dict[str, Any]) -> bool:
        """Returns whether the kernel survived."""
        cell, timeout = self._cell(kernel, request), request.get("timeout_seconds")
        watchdog = asyncio.create_task(self._enforce(execution, kernel, timeout)) if timeout else None
        self._count += 1
        self._running = execution
        try:
            await kernel.execute(cell, execution.emit)
        except KernelDiedError as cause:
            execution.emit(exception_event("KernelDied", f"{cause} The next cell starts a new one, with no variables."))
            await self._close_kernel()
            return False
        finally:
            self._running = None
            if watchdog:
                watchdog.cancel()
        return True
