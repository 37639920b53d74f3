"""Any Jupyter kernel, reached over Unix sockets so that no port leads to it."""

import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import uuid
from typing import Any

import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from kernel import Cell, Emit, Event, Kernel, KernelDiedError, exception_event

HERE = os.path.dirname(os.path.abspath(__file__))
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
START_TIMEOUT = 600
LOAD_PYTHON_SETUP = (
    f"__import__('sys').path.append({HERE!r}); __import__('brig_python').install(); __import__('sys').path.remove({HERE!r})"
)


def installed_kernels() -> dict[str, str]:
    """Returns the name of a kernelspec for each language and for each kernelspec's own name."""
    specs = KernelSpecManager().get_all_specs()
    names = {str(found["spec"].get("language", "")).lower(): name for name, found in sorted(specs.items(), reverse=True)}
    return names | {name: name for name in specs} | {"python": "python3"}


def r_prelude(cell: Cell) -> str:
    def text(value: str) -> str:
        return json.dumps(value, ensure_ascii=False)

    lines = [
        f"Sys.unsetenv({text(name)})" if value is None else f"do.call(Sys.setenv, setNames(list({text(value)}), {text(name)}))"
        for name, value in cell.env.items()
    ]
    if cell.seed is not None:
        lines.append(f"set.seed({cell.seed % 2**31})")
    return "\n".join(f"invisible({line})" for line in lines)


def translate(kind: str, content: dict[str, Any]) -> Event | None:
    if kind == "stream":
        return {"type": "stderr" if content.get("name") == "stderr" else "stdout", "text": content.get("text", "")}
    if kind in ("execute_result", "display_data", "update_display_data") and content.get("data"):
        return {"type": "result", "result": {"main": kind == "execute_result", "data": content["data"]}}
    if kind == "error":
        traceback = COLOURS.sub("", "\n".join(content.get("traceback", [])))
        return exception_event(str(content.get("ename", "")), str(content.get("evalue", "")), traceback)
    return None


class JupyterKernel(Kernel):
    def __init__(self, spec_name: str, run_dir: str) -> None:
        prefix = os.path.join(run_dir, uuid.uuid4().hex[:12])
        self._manager = AsyncKernelManager(kernel_name=spec_name, transport="ipc", ip=prefix, connection_file=prefix + ".json")
        self._client: Any = None
        self._process: Any = None
        # A kernel ignores an interrupt until it has taken up the cell, so that one waits.
        self._begun = self._interrupt_waits = False
        spec: Any = self._manager.kernel_spec
        self._is_ipython = any("ipykernel" in argument for argument in spec.argv)
        self._is_r = spec.language.lower() == "r"
        self.adjustable = self._is_ipython or self._is_r

    async def start(self, cwd: str, env: dict[str, str]) -> None:
        arguments = ["--HistoryManager.enabled=False"] if self._is_ipython else []
        await self._manager.start_kernel(
            cwd=cwd, env=env, extra_arguments=arguments, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, independent=True
        )
        self._process = getattr(self._manager.provisioner, "process", None)
        self._client = self._manager.client()
        self._client.context.setsockopt(zmq.RCVHWM, 0)
        self._client.start_channels(stdin=False, hb=False, control=False)
        try:
            await self._client.wait_for_ready(timeout=START_TIMEOUT)
        except RuntimeError:
            raise KernelDiedError(self._process.poll()) from None
        if self._is_ipython:
            await self._run(LOAD_PYTHON_SETUP, lambda event: print(event, flush=True), silent=True)

    async def execute(self, cell: Cell, emit: Emit) -> None:
        self._begun = self._interrupt_waits = False
        if self._is_r and (prelude := r_prelude(cell)):
            await self._run(prelude, lambda _: None, silent=True)
        await self._run(cell.code, emit, metadata={"brig": {"env": cell.env, "reseed": cell.seed is not None}})

    async def _run(self, code: str, emit: Emit, silent: bool = False, metadata: dict[str, Any] | None = None) -> None:
        content = {
            "code": code,
            "silent": silent,
            "store_history": not silent,
            "user_expressions": {},
            "allow_stdin": False,
            "stop_on_error": False,
        }
        request = self._client.session.msg("execute_request", content, metadata=metadata)
        self._client.shell_channel.send(request)
        while True:
            try:
                message = await self._client.get_iopub_msg(timeout=0.25)
            except queue.Empty:
                if not await self.alive():
                    raise KernelDiedError(self._process.poll()) from None
                continue
            if message["parent_header"].get("msg_id") != request["header"]["msg_id"]:
                continue
            if message["content"].get("execution_state") == "idle":
                break
            if message["msg_type"] == "execute_input" and not silent:
                self._begun = True
                if self._interrupt_waits:
                    await self.interrupt()
            if event := translate(message["msg_type"], message["content"]):
                emit(event)
        while await self._client.shell_channel.msg_ready():
            await self._client.get_shell_msg()

    async def interrupt(self) -> None:
        self._interrupt_waits = not self._begun
        if self._begun and await self.alive():
            await self._manager.interrupt_kernel()

    async def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    async def kill(self) -> None:
        if await self.alive():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def close(self) -> None:
        if self._client is not None:
            self._client.stop_channels()
        if self._manager.has_kernel:
            await self._manager.shutdown_kernel(now=True)
