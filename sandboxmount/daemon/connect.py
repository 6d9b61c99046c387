"""From a source to an open sandbox and filesystem, and from the lower layers' errors to a `Failure`."""

import contextlib
import errno
import os
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime, timedelta

import humanfriendly
import trio

from sandboxmount import kit, remote, vfs
from sandboxmount.daemon import directories
from sandboxmount.daemon.errors import ExitCode, Failure
from sandboxmount.daemon.source import Source
from sandboxmount.daemon.text import describe

_START_SECONDS = 300
_SOON = timedelta(hours=1)
_CODES = {
    kit.ErrorKind.INVALID_ARGUMENT: ExitCode.USAGE,
    kit.ErrorKind.UNAUTHENTICATED: ExitCode.CREDENTIALS,
    kit.ErrorKind.SANDBOX_NOT_FOUND: ExitCode.GONE,
    kit.ErrorKind.SANDBOX_STOPPED: ExitCode.STOPPED,
    kit.ErrorKind.RATE_LIMITED: ExitCode.UNREACHABLE,
    kit.ErrorKind.TIMEOUT: ExitCode.UNREACHABLE,
    kit.ErrorKind.UNREACHABLE: ExitCode.UNREACHABLE,
}
_WRONG_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG, errno.EILSEQ)


@contextlib.contextmanager
def as_failure() -> Iterator[None]:
    """Anything that this does not know is a bug, and keeps its traceback."""
    try:
        yield
    except Exception as raised:
        error = raised
        while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if (failure := _failure_for(error)) is None or failure is raised:
            raise
        raise failure from (failure.__cause__ if failure is error else error)


def _failure_for(error: Exception) -> Failure | None:
    match error:
        case Failure():
            return error
        case kit.SandboxError() if _CODES.get(error.kind) is ExitCode.UNREACHABLE:
            advice = "check the network, and try again"
            return Failure(f"cannot reach {error.provider} ({error.message}): {advice}", ExitCode.UNREACHABLE)
        case kit.SandboxError():
            return Failure(error.message, _CODES.get(error.kind, ExitCode.FAILED))
        case vfs.JournalBusy():
            return Failure("an earlier mount or retry of this source is still delivering: try again when it has ended")
        case vfs.JournalError():
            return Failure(str(error), ExitCode.USAGE)
        case OSError():
            unreachable = isinstance(error, remote.NoAnswer)
            return Failure(describe(error), ExitCode.UNREACHABLE if unreachable else ExitCode.FAILED)
    return None


@contextlib.asynccontextmanager
async def open_sandbox(source: Source, timeout: float) -> AsyncIterator[kit.Sandbox]:
    async with kit.Client(source.provider, timeout=timeout) as client:
        yield await find_sandbox(client, source)


async def find_sandbox(client: kit.Client, source: Source) -> kit.Sandbox:
    if source.looks_like_id:
        try:
            return await client.get(source.sandbox)
        except kit.SandboxError as error:
            if error.kind is not kit.ErrorKind.SANDBOX_NOT_FOUND:
                raise
            missing = error.message
    else:
        missing = f"no {source.provider} sandbox is called {source.sandbox}"
    try:
        found = [each for each in await client.find(source.sandbox) if each.state is not kit.State.GONE]
    except kit.SandboxError as error:
        # What looks like an id may yet be a name, unless the provider's names have another form.
        if not (source.looks_like_id and error.kind is kit.ErrorKind.INVALID_ARGUMENT):
            raise
        found = []
    if not found:
        raise Failure(f"{missing}; `sandboxmount list` shows yours", ExitCode.GONE)
    if len(found) > 1:
        candidates = ", ".join(f"{each.id} ({each.state.value})" for each in found)
        raise Failure(f"several sandboxes are called {source.sandbox}, so use an id: {candidates}", ExitCode.USAGE)
    return await client.get(found[0].id)


async def ensure_running(sandbox: kit.Sandbox, *, start: bool, timeout: float) -> None:
    state = await sandbox.state()
    if state is kit.State.STOPPED and start:
        await sandbox.start(timeout=max(timeout, _START_SECONDS))
        return
    with trio.move_on_after(timeout):
        while state is kit.State.STARTING:
            await trio.sleep(0.5)
            state = await sandbox.state()
    match state:
        case kit.State.STARTING:
            raise Failure(f"the sandbox {sandbox.id} is still starting: try again soon", ExitCode.UNREACHABLE)
        case kit.State.STOPPED:
            raise Failure(f"the sandbox {sandbox.id} is stopped: start it, or mount with --start", ExitCode.STOPPED)
        case kit.State.GONE:
            raise Failure(f"the sandbox {sandbox.id} has been deleted", ExitCode.GONE)


def deletion_warning(sandbox: kit.Sandbox) -> str | None:
    if (deadline := sandbox.traits.deletes_at) is None or (left := deadline - datetime.now(UTC)) > _SOON:
        return None
    span = humanfriendly.format_timespan(max(0, round(left.total_seconds())), max_units=1)
    return f"the sandbox is due to be deleted in {span}, and its files with it"


@contextlib.asynccontextmanager
async def open_filesystem(
    sandbox: kit.Sandbox, path: str, settings: vfs.Settings, journal: vfs.Journal | None
) -> AsyncIterator[vfs.Filesystem]:
    async with contextlib.AsyncExitStack() as stack:
        cache = stack.enter_context(directories.own_cache())
        try:
            fs = await stack.enter_async_context(
                vfs.open_filesystem(sandbox, os.fsencode(path), settings, journal, cache)
            )
        except OSError as error:
            if isinstance(error, remote.NoAnswer) or error.errno not in _WRONG_PATH:
                raise
            reason = os.strerror(error.errno)
            raise Failure(f"cannot open {path} in the sandbox ({reason}): check the path", ExitCode.USAGE) from error
        yield fs
