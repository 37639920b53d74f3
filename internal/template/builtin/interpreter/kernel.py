"""What the service asks of a kernel, whatever its language."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Event = dict[str, Any]
Emit = Callable[[Event], None]


class RequestError(Exception):
    """A request that can't be served. The code is one of the API's."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class KernelDiedError(Exception):
    """The kernel's process has ended."""

    def __init__(self, status: int | None) -> None:
        if status == -9:
            super().__init__("The kernel was killed, by a timeout, a restart or lack of memory.")
        elif status is not None and status < 0:
            super().__init__(f"The kernel was ended by signal {-status}.")
        else:
            super().__init__(f"The kernel exited with status {status}.")


@dataclass
class Cell:
    code: str
    # The variables to set before the code runs. None unsets one.
    env: dict[str, str | None]
    # Set if the kernel's random generators may have a twin in another sandbox.
    seed: int | None


def exception_event(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "exception", "exception": {"name": name, "value": value, "traceback": traceback}}


class Kernel(ABC):
    """One process that keeps variables between cells. It runs one cell at a time."""

    # Whether a running kernel can be given variables and a seed.
    adjustable = True

    @abstractmethod
    async def start(self, cwd: str, env: dict[str, str]) -> None: ...

    @abstractmethod
    async def execute(self, cell: Cell, emit: Emit) -> None:
        """Returns once all of the cell's output is emitted, or raises KernelDiedError."""

    @abstractmethod
    async def interrupt(self) -> None: ...

    @abstractmethod
    async def alive(self) -> bool: ...

    @abstractmethod
    async def kill(self) -> None:
        """Ends the process and its group. It may be repeated."""

    @abstractmethod
    async def close(self) -> None:
        """Kills the kernel and frees what it had. No cell may be running."""
