"""The kernels for JavaScript, TypeScript and bash, which need no Jupyter library.

A cell goes to the process's stdin. Its output comes from stdout and stderr, and
its events, one JSON object a line, from a third pipe. The last has the type "done".
"""

import asyncio
import codecs
import contextlib
import fcntl
import json
import os
import shlex
import signal
import subprocess
import tempfile
from abc import abstractmethod

from kernel import Cell, Emit, Event, Kernel, KernelDiedError, exception_event

HERE = os.path.dirname(os.path.abspath(__file__))
# One read takes all that a pipe holds.
PIPE_BYTES = 1 << 20


class PipeKernel(Kernel):
    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._pipes: dict[str, int] = {}
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
        self._partial = bytearray()
        self._serial = 0
        self._emit: Emit | None = None
        self._done: asyncio.Future[Event] | None = None

    @abstractmethod
    def command(self, events_fd: int) -> list[str]: ...

    @abstractmethod
    def encode(self, cell: Cell, serial: int) -> str: ...

    async def start(self, cwd: str, env: dict[str, str]) -> None:
        ends = {}
        for name in ("stdout", "stderr", "events"):
            self._pipes[name], ends[name] = os.pipe()
            os.set_blocking(self._pipes[name], False)
            asyncio.get_running_loop().add_reader(self._pipes[name], self._read, name)
        # Above the descriptors that scripts name.
        events = fcntl.fcntl(ends["events"], fcntl.F_DUPFD_CLOEXEC, 200)
        try:
            self._process = await asyncio.create_subprocess_exec(
                *self.command(events),
                cwd=cwd,
                env=env,
                stdin=subprocess.PIPE,
                stdout=ends["stdout"],
                stderr=ends["stderr"],
                pass_fds=[events],
                start_new_session=True,
            )
        finally:
            for fd in (events, *ends.values()):
                os.close(fd)
        await self.execute(Cell("", {}, None), lambda _: None)

    def _read(self, name: str) -> None:
        try:
            data = os.read(self._pipes[name], PIPE_BYTES)
        except BlockingIOError:
            return
        if not data:
            asyncio.get_running_loop().remove_reader(self._pipes[name])
        elif name == "events":
            self._partial += data
            if b"\n" in data:
                *lines, self._partial = self._partial.split(b"\n")
                for line in lines:
                    self._handle(json.loads(line))
        elif (text := self._decoders[name].decode(data)) and self._emit:
            self._emit({"type": name, "text": text})

    def _drain(self) -> None:
        self._read("stdout")
        self._read("stderr")

    def _handle(self, event: Event) -> None:
        self._drain()
        if event.pop("serial") != self._serial or not self._emit or not self._done or self._done.done():
            return
        if event["type"] == "done":
            self._done.set_result(event)
        else:
            self._emit(event)

    async def execute(self, cell: Cell, emit: Emit) -> None:
        process = self._process
        assert process and process.stdin
        self._serial += 1
        self._emit, self._done = emit, asyncio.get_running_loop().create_future()
        process.stdin.write(self.encode(cell, self._serial).encode(errors="replace"))
        try:
            # Not process.wait(), which also waits for the children that hold a pipe.
            while not (await asyncio.wait([self._done], timeout=0.25))[0]:
                if process.returncode is not None:
                    self._drain()
                    raise KernelDiedError(process.returncode)
            if status := self._done.result().get("status"):
                emit(exception_event("ExitStatus", f"the last command exited with status {status}"))
        finally:
            self._emit = None

    def _signal(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    async def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    async def alive(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def kill(self) -> None:
        self._signal(signal.SIGKILL)

    async def close(self) -> None:
        await self.kill()
        if self._process and self._process.stdin:
            self._process.stdin.close()
        while self._pipes:
            _, fd = self._pipes.popitem()
            asyncio.get_running_loop().remove_reader(fd)
            os.close(fd)


class NodeKernel(PipeKernel):
    def __init__(self, language: str) -> None:
        super().__init__()
        self._language = language

    def command(self, events_fd: int) -> list[str]:
        return ["node", os.path.join(HERE, "node_kernel.cjs"), self._language, str(events_fd)]

    def encode(self, cell: Cell, serial: int) -> str:
        return json.dumps({"serial": serial, "code": cell.code, "env": cell.env, "reseed": cell.seed is not None}) + "\n"


class BashKernel(PipeKernel):
    """An interactive bash, since only that gives up a cell on SIGINT and lives on."""

    def __init__(self, run_dir: str) -> None:
        super().__init__()
        fd, self._script = tempfile.mkstemp(prefix="cell-", dir=run_dir)
        os.close(fd)
        self._setup = ""

    def command(self, events_fd: int) -> list[str]:
        done = f"""printf '{{"type":"done","serial":%d,"status":%d}}\\n' "$__cell" "$?" >&{events_fd}"""
        self._setup = f"PS1= PS2= PROMPT_COMMAND={shlex.quote(done)}; unset HISTFILE; set +H +o history\n"
        return ["bash", "--noprofile", "--norc", "--noediting", "-i"]

    def encode(self, cell: Cell, serial: int) -> str:
        with open(self._script, "w", errors="replace") as script:
            script.write(cell.code.replace("\r\n", "\n"))
        steps = [
            f"unset -v {name}" if value is None else f"export {name}={shlex.quote(value)}"
            for name, value in cell.env.items()
            if name.isascii() and name.isidentifier()
        ]
        if cell.seed is not None:
            steps.append(f"RANDOM={cell.seed % 2**31}")
        setup, self._setup = self._setup, ""
        line = "; ".join([f"__cell={serial}", *steps, f"source {self._script} </dev/null"]) + "\n"
        return setup.replace("\n", "; ") + line

    async def close(self) -> None:
        await super().close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._script)
