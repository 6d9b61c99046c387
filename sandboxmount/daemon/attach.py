"""Opens a source: its sandbox, its journal, a cache directory, and the filesystem over them."""

import contextlib
import errno
import logging
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import humanfriendly
import trio

from sandboxmount import kit, remote, vfs
from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control.client import journal_holder
from sandboxmount.daemon.source import Source

log = logging.getLogger(__name__)

_START_SECONDS = 300
_JOURNAL_WAIT_SECONDS = 5
_DELETION_NOTICE = timedelta(hours=1)
_WRONG_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG, errno.EILSEQ)


@dataclass(frozen=True)
class AttachedSandbox:
    """A running sandbox and the filesystem that shows it. Both are valid only inside the `attach` block."""

    source: Source  # This names the sandbox by its id, even if the user gave its name.
    sandbox: kit.Sandbox
    fs: vfs.SandboxFilesystem
    settings: vfs.Settings


@contextlib.asynccontextmanager
async def attach(source: Source, settings: vfs.Settings) -> AsyncIterator[AttachedSandbox]:
    """The journal's changes start to be delivered at once. Leaving delivers nothing more, so call `fs.sync` first."""
    async with open_sandbox(source, settings.timeout) as sandbox:
        await ensure_running(sandbox, start=settings.start, timeout=settings.timeout)
        if warning := deletion_warning(sandbox):
            log.warning("%s", warning)
        by_id = replace(source, sandbox=sandbox.id)
        async with (
            contextlib.nullcontext() if settings.read_only else _open_journal(by_id) as journal,
            _open_filesystem(sandbox, source.path, settings, journal) as fs,
        ):
            yield AttachedSandbox(by_id, sandbox, fs, settings)


async def probe(sandbox: kit.Sandbox, path: str, settings: vfs.Settings) -> vfs.Status:
    """The status that a mount of this path would start with. This opens no journal, and fails as a mount would."""
    async with _open_filesystem(sandbox, path, replace(settings, read_only=True), None) as fs:
        return fs.status()


async def retry_unmounted(origin: vfs.Origin, numbers: list[int]) -> None:
    """Queue these parked changes, and deliver all that is queued.

    They are queued before connecting, so the next mount delivers them even if the sandbox cannot be reached now.
    """
    source, settings = Source(origin.provider, origin.sandbox_id, origin.root), vfs.Settings()
    with vfs.Journal.open(directories.state(), origin) as journal:
        vfs.requeue_parked(journal, numbers)
        async with open_sandbox(source, settings.timeout) as sandbox:
            await ensure_running(sandbox, start=False, timeout=settings.timeout)
            async with _open_filesystem(sandbox, origin.root, settings, journal) as fs:
                await fs.sync()


@contextlib.asynccontextmanager
async def open_sandbox(source: Source, timeout: float) -> AsyncIterator[kit.Sandbox]:
    async with kit.Client(source.provider, timeout=timeout) as client:
        yield await _find_sandbox(client, source)


async def _find_sandbox(client: kit.Client, source: Source) -> kit.Sandbox:
    if source.needs_no_search:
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
        if error.kind is not kit.ErrorKind.INVALID_ARGUMENT:
            raise
        # The provider cannot look up a name of this form, but its listing may show one.
        listed = [] if source.looks_like_id else await client.list()
        found = [each for each in listed if each.name == source.sandbox and each.state is not kit.State.GONE]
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
    if (deadline := sandbox.traits.deletes_at) is None or (left := deadline - datetime.now(UTC)) > _DELETION_NOTICE:
        return None
    span = humanfriendly.format_timespan(max(0, round(left.total_seconds())), max_units=1)
    return f"the sandbox is due to be deleted in {span}, and its files with it"


@contextlib.asynccontextmanager
async def _open_journal(source: Source) -> AsyncIterator[vfs.Journal]:
    """The source must name its sandbox by id."""
    origin = vfs.Origin(source.provider, source.sandbox, source.path)
    deadline = trio.current_time() + _JOURNAL_WAIT_SECONDS
    journal = None
    with contextlib.ExitStack() as stack:
        while journal is None:
            try:
                journal = stack.enter_context(vfs.Journal.open(directories.state(), origin))
            except vfs.JournalBusy as error:
                if holder := await trio.to_thread.run_sync(journal_holder, str(source)):
                    advice = "unmount it, or add --read-only"
                    raise Failure(f"{source} is already mounted for writing on {holder.path}: {advice}") from error
                # After `fusermount3 -u`, the previous daemon holds the journal until it has finished delivering.
                if trio.current_time() > deadline:
                    raise
                await trio.sleep(0.1)
        for row in journal.damaged_rows():
            log.warning("parked change %d: %s", row.number, row.reason)
        yield journal


@contextlib.asynccontextmanager
async def _open_filesystem(
    sandbox: kit.Sandbox, path: str, settings: vfs.Settings, journal: vfs.Journal | None
) -> AsyncIterator[vfs.SandboxFilesystem]:
    connection = remote.Connection(sandbox, timeout=settings.timeout, idle=settings.idle, start=settings.start)
    owner = journal.id if journal else None
    async with contextlib.AsyncExitStack() as stack:
        cache = stack.enter_context(directories.temporary_cache())
        try:
            connected = await stack.enter_async_context(
                remote.connect(sandbox, os.fsencode(path), connection, owner=owner, force_direct=settings.direct)
            )
            watches = remote.Watches(sandbox, connected)
            fs = await stack.enter_async_context(vfs.open_filesystem(connected, watches, settings, journal, cache))
        except OSError as error:
            if isinstance(error, remote.NoAnswer) or error.errno not in _WRONG_PATH:
                raise
            reason = os.strerror(error.errno)
            raise Failure(f"cannot open {path} in the sandbox ({reason}): check the path", ExitCode.USAGE) from error
        yield fs
