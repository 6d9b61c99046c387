"""What a provider implements.

Every coroutine here runs on Kit's asyncio thread, with its arguments already checked, and may be
cancelled at any await. It sets no deadline and does not retry. It raises SandboxError, or lets the
SDK's own error reach `Provider.translate`.
"""

import errno
import signal
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Protocol

from sandboxmount.kit._errors import ErrorKind, SandboxError, check_size, from_exception
from sandboxmount.kit._types import (
    EventKind,
    FileInfo,
    Identity,
    Output,
    RunResult,
    SandboxSummary,
    State,
    Terminal,
    Traits,
)

Emit = Callable[[Output], Awaitable[None]]
"""Takes output, and holds the caller while its reader is behind. Works on any asyncio loop."""


def unsupported(what: str, *, field: str | None = None) -> SandboxError:
    return SandboxError(ErrorKind.UNSUPPORTED, f"this sandbox cannot {what}", field=field)


def broken_pipe() -> SandboxError:
    return SandboxError(ErrorKind.FAILED, "the program no longer takes input", errno=errno.EPIPE)


def no_such_sandbox(sandbox_id: str, advice: str = "") -> SandboxError:
    return SandboxError(ErrorKind.SANDBOX_NOT_FOUND, f"there is no sandbox {sandbox_id}{advice}", field="id")


def not_set_up(kind: ErrorKind, message: str) -> SandboxError:
    """The user has given this provider nothing to work with, which differs from giving it something wrong."""
    return SandboxError(kind, message, field="provider")


def is_not_set_up(error: BaseException | None) -> bool:
    return isinstance(error, SandboxError) and error.field == "provider"


class WatchSink(Protocol):
    """Safe to call from any thread. Never blocks."""

    def started(self) -> None: ...

    def changed(self, kind: EventKind, path: str) -> None: ...

    def lost(self) -> None: ...


class RemoteProcess(ABC):
    """A provider implements the first three methods, and `kill` if it can. The rest are for `kit.relay`."""

    can_resume = False
    """Whether a `pump` that lost the link may be called again, and then goes on where it stopped."""
    read_ahead = 8 << 20
    """Bytes of output that Kit takes before its caller asks for them."""

    @abstractmethod
    async def pump(self, emit: Emit) -> int:
        """Emit all output and return the exit code. Frees local resources however it ends."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Never called while another write is in flight."""

    @abstractmethod
    async def close_stdin(self) -> None: ...

    async def kill(self) -> None:
        raise unsupported("kill a process")

    async def send_signal(self, number: signal.Signals) -> None:
        raise unsupported("signal a program that was started with neither `terminal` nor `resume_within`")

    async def resize(self, rows: int, columns: int) -> None:
        raise unsupported("resize a terminal")

    @property
    def is_reconnecting(self) -> bool:
        return False

    def release(self) -> None:  # noqa: B027
        """The caller has left. A plain program goes on running."""


class Unstartable(RemoteProcess):
    """A program that could not start, reported as a shell would. Modal cannot tell the two apart."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    async def pump(self, emit: Emit) -> int:
        await emit(Output("stderr", f"{self._reason}\n".encode(errors="replace")))
        return 127

    async def write(self, data: bytes) -> None:
        raise broken_pipe()

    async def close_stdin(self) -> None:
        """There is no input to close."""

    async def kill(self) -> None:
        """There is nothing to kill."""


async def collect(process: RemoteProcess, limit: int | None, *, field: str = "max_output") -> RunResult:
    streams = {"stdout": bytearray(), "stderr": bytearray()}

    async def keep(output: Output) -> None:
        streams[output.stream] += output.data
        check_size(sum(map(len, streams.values())), limit, field=field)

    exit_code = await process.pump(keep)
    return RunResult(exit_code, bytes(streams["stdout"]), bytes(streams["stderr"]))


class Files(Protocol):
    async def read(self, path: str, limit: int | None) -> bytes: ...

    async def write(self, path: str, data: bytes) -> None: ...

    async def upload(self, source: Path, path: str) -> None: ...

    async def download(self, path: str, partial: Path, limit: int | None) -> None:
        """Fill or replace `partial`, an empty file that the caller renames or removes."""

    async def make_directory(self, path: str, parents: bool) -> None: ...

    async def list_directory(self, path: str) -> list[FileInfo]: ...

    async def stat(self, path: str) -> FileInfo: ...

    async def remove(self, path: str, recursive: bool) -> None: ...


class Backend(ABC):
    """One sandbox, shared by a handle and its clones: expect concurrent calls."""

    id: str
    files: Files
    traits: Traits
    native: object
    identity: Identity | None = None
    """None if the id says it all."""
    was_running = False
    """Whether `Provider.get` saw it running. False if it did not look."""
    process_ends_at_exit = False
    """Whether a process is over when it exits, even if a background job holds its output open."""

    @abstractmethod
    async def state(self) -> State: ...

    @abstractmethod
    async def start_process(self, argv: list[str], cwd: str | None, *, stdin: bool) -> RemoteProcess: ...

    @abstractmethod
    async def watch(self, path: str, recursive: bool, lifetime: float | None, sink: WatchSink) -> None:
        """Feed the sink until cancelled, or until the stream ends. No process of it may outlive `lifetime`."""

    async def start_terminal(self, argv: list[str], terminal: Terminal) -> RemoteProcess:
        """The provider's own terminal, for an image without Python. The caller sets its size and TERM from inside."""
        raise unsupported("open a terminal without python3")

    async def refresh_volumes(self, volume_ids: Sequence[str]) -> None:
        raise unsupported("refresh volumes")

    async def start(self) -> None:
        raise unsupported("be started")

    async def stop(self) -> None:
        raise unsupported("be stopped")

    async def terminate(self) -> None:
        raise unsupported("be terminated")

    async def delete(self) -> None:
        raise unsupported("be deleted")

    async def download_url(self, path: str, expires_in: int) -> str:
        raise unsupported("give download links")


class Provider(ABC):
    async def open(self) -> None:  # noqa: B027
        """Raises SandboxError if it is not set up."""

    async def close(self) -> None:  # noqa: B027
        """Also called after an `open` that failed."""

    @abstractmethod
    async def get(self, sandbox_id: str) -> Backend: ...

    @abstractmethod
    async def list_all(self) -> list[SandboxSummary]: ...

    async def find(self, name: str) -> list[SandboxSummary]:
        return [each for each in await self.list_all() if each.name == name]

    def translate(self, error: Exception) -> SandboxError:
        return from_exception(error)
