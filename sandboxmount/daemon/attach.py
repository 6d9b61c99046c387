"""Opens a source: its sandbox, its journal, its cache, and the filesystem over them."""

import contextlib
import errno
import logging
import math
import os
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, replace

import trio

from sandboxmount import kit, remote, vfs
from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control.client import journal_holder
from sandboxmount.daemon import identities
from sandboxmount.daemon.failures import as_failure
from sandboxmount.daemon.sandboxes import (
    absolute_path,
    deletion_warning,
    ensure_running,
    import_sdk,
    open_sandbox,
    open_sandbox_later,
)
from sandboxmount.daemon.source import Source

log = logging.getLogger(__name__)

_JOURNAL_WAIT_SECONDS = 5
_OUTAGES: dict[int, remote.ConnectionState] = {
    ExitCode.UNREACHABLE: remote.ConnectionState.DOWN,
    ExitCode.STOPPED: remote.ConnectionState.STOPPED,
}
_WRONG_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG, errno.EILSEQ)


@dataclass(frozen=True)
class AttachedSandbox:
    """A sandbox and the filesystem that shows it. Both are valid only inside the `attach` block."""

    source: Source  # This names the sandbox by its id, even if the user gave its name.
    sandbox: remote.SandboxHandle
    connection: remote.Connection
    fs: vfs.SandboxFilesystem
    settings: vfs.Settings

    async def separate_handle(self) -> kit.Sandbox:
        """A handle whose calls delay no file call. The state is checked first if a call could start the sandbox."""
        sandbox = self.sandbox.clone()
        if self.settings.start or sandbox.traits.wakes_on_request:
            await ensure_running(sandbox, start=self.settings.start, timeout=self.settings.timeout)
        return sandbox


@contextlib.asynccontextmanager
async def attach(source: Source, settings: vfs.Settings) -> AsyncIterator[AttachedSandbox]:
    """The journal's changes start to be delivered at once. Leaving delivers nothing more, so call `fs.sync` first."""
    last_mount, state = _last_mount(source, settings), remote.ConnectionState.DOWN
    patience = remote.Patience(settings.timeout, last_mount.latency if last_mount else 0)
    if last_mount:
        await import_sdk(Source.parse(last_mount.source))
    with trio.move_on_after(patience.seconds(remote.Wait.START) if last_mount else math.inf) as step:

        def on_answer(by_id: Source) -> None:
            nonlocal last_mount
            last_mount = _last_mount(by_id, settings)  # A name may have passed to another sandbox.
            step.relative_deadline = patience.seconds(remote.Wait.START) if last_mount else math.inf

        async with contextlib.AsyncExitStack() as stack:
            try:
                with as_failure():
                    attached = await stack.enter_async_context(_attach_online(source, settings, patience, on_answer))
            except Failure as failure:
                if not (last_mount and failure.code in _OUTAGES):
                    raise
                state = _OUTAGES[failure.code]
            else:
                step.deadline = math.inf
                await trio.lowlevel.checkpoint_if_cancelled()
                yield attached
                return
    assert last_mount is not None
    async with (
        open_sandbox_later(by_id := Source.parse(last_mount.source), source, settings.timeout) as sandbox,
        _attach_offline(sandbox, by_id, last_mount, state, settings, patience) as attached,
    ):
        yield attached


async def probe(sandbox: kit.Sandbox, source: Source, settings: vfs.Settings) -> vfs.Status:
    """The status that a mount of this source would start with. It opens no journal, and fails as a mount would."""
    settings = replace(settings, read_only=True, keeps_cache=False)
    by_id = Source(sandbox.provider, sandbox.id, await absolute_path(sandbox, source))
    async with _open_filesystem(sandbox, _connection(sandbox, settings), by_id, settings, None) as fs:
        return fs.status()


async def retry_unmounted(origin: vfs.Origin, numbers: list[int]) -> None:
    """Queue these parked changes, and deliver all that is queued.

    They are queued before connecting, so the next mount delivers them even if the sandbox cannot be reached now.
    """
    source, settings = Source.of_journal(origin), vfs.Settings(keeps_cache=False)
    with vfs.Journal.open(directories.state(), origin) as journal:
        vfs.requeue_parked(journal, numbers)
        async with open_sandbox(source, settings.timeout) as sandbox:
            await ensure_running(sandbox, start=False, timeout=settings.timeout)
            async with _open_filesystem(sandbox, _connection(sandbox, settings), source, settings, journal) as fs:
                await fs.sync()


@contextlib.asynccontextmanager
async def attach_unreachable(last_mount: vfs.Record) -> AsyncIterator[vfs.SandboxFilesystem]:
    """What is cached, with the queued changes on top. It never tries the sandbox."""

    async def refuse() -> kit.Sandbox:
        raise kit.SandboxError(kit.ErrorKind.UNREACHABLE, "it is not tried")

    source = Source.parse(last_mount.source)
    limit = next(each.limit for each in vfs.CacheDirectory(directories.cache()).sources() if each.record == last_mount)
    settings = vfs.Settings(
        write_back=True, offline=True, cache_size=limit or vfs.Settings.cache_size, raw_symlinks=True
    )
    down, patience = remote.ConnectionState.DOWN, remote.Patience(settings.timeout)
    async with _attach_offline(remote.LateHandle(refuse), source, last_mount, down, settings, patience) as attached:
        yield attached.fs


def _last_mount(source: Source, settings: vfs.Settings) -> vfs.Record | None:
    """What a mount with these settings can start from, if the sandbox does not answer."""
    if not (settings.offline and settings.keeps_cache):
        return None
    record = vfs.CacheDirectory(directories.cache()).find(str(source))
    return None if record and settings.direct and record.facts.name != "direct" else record


def _connection(
    sandbox: remote.SandboxHandle, settings: vfs.Settings, patience: remote.Patience | None = None
) -> remote.Connection:
    kind = remote.OfflineConnection if settings.offline else remote.Connection
    return kind(sandbox, timeout=settings.timeout, idle=settings.idle, start=settings.start, patience=patience)


@contextlib.asynccontextmanager
async def _attach_online(
    source: Source, settings: vfs.Settings, patience: remote.Patience, on_answer: Callable[[Source], None]
) -> AsyncIterator[AttachedSandbox]:
    is_checked = trio.Event()

    async def check_state() -> None:
        await ensure_running(sandbox, start=settings.start, timeout=settings.timeout, patience=patience)
        on_answer(by_id)
        is_checked.set()

    async with open_sandbox(source, settings.timeout) as sandbox, remote.background() as nursery:
        await trio.lowlevel.checkpoint_if_cancelled()  # A caller who has given up must keep the record that it has.
        if source.is_in_home and not sandbox.was_running:
            await ensure_running(sandbox, start=settings.start, timeout=settings.timeout)
        by_id = Source(source.provider, await identities.lasting_id(sandbox), await absolute_path(sandbox, source))
        on_answer(by_id)
        if sandbox.was_running:
            nursery.start_soon(check_state)  # It also measures the link, but connecting need not wait for that.
        else:
            await check_state()
        if warning := deletion_warning(sandbox):
            log.warning("%s", warning)
        connection = _connection(sandbox, settings, patience)
        async with (
            contextlib.nullcontext() if settings.read_only else _open_journal(by_id) as journal,
            _open_filesystem(sandbox, connection, by_id, settings, journal, mounted_as=source) as fs,
        ):
            await is_checked.wait()
            if warning := identities.stranded_warning(by_id):
                log.warning("%s", warning)
            yield AttachedSandbox(by_id, sandbox, connection, fs, settings)


@contextlib.asynccontextmanager
async def _attach_offline(
    sandbox: remote.LateHandle,
    source: Source,
    last_mount: vfs.Record,
    state: remote.ConnectionState,
    settings: vfs.Settings,
    patience: remote.Patience,
) -> AsyncIterator[AttachedSandbox]:
    async with contextlib.nullcontext() if settings.read_only else _open_journal(source) as journal:
        connection = remote.OfflineConnection(
            sandbox, timeout=settings.timeout, idle=settings.idle, start=settings.start, patience=patience
        )
        connection.start_offline(state)
        root, owner = os.fsencode(source.path), journal.id if journal else None
        async with remote.connect_later(sandbox, root, connection, last_mount.facts, owner=owner) as late:
            with _open_store(source, settings, patience) as store:
                watches = remote.watches_for(sandbox, late, settings.local_names)
                async with vfs.open_filesystem(late, watches, settings, journal, store) as fs:
                    yield AttachedSandbox(source, sandbox, connection, fs, settings)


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


@contextlib.contextmanager
def _open_store(
    source: Source, settings: vfs.Settings, patience: remote.Patience, mounted_as: Source | None = None
) -> Iterator[vfs.Store]:
    directories.remove_abandoned_caches()
    lasting = contextlib.nullcontext(directories.lasting_cache())
    with lasting if settings.keeps_cache else directories.temporary_cache() as directory:
        cache = vfs.CacheDirectory(directory)
        with vfs.Store(cache, str(source), settings.cache_size, str(mounted_as or source)) as store:
            try:
                yield store
            finally:
                store.remember_latency(patience.latency)


@contextlib.asynccontextmanager
async def _open_filesystem(
    sandbox: kit.Sandbox,
    connection: remote.Connection,
    source: Source,
    settings: vfs.Settings,
    journal: vfs.Journal | None,
    mounted_as: Source | None = None,
) -> AsyncIterator[vfs.SandboxFilesystem]:
    path, owner = source.path, journal.id if journal else None
    async with contextlib.AsyncExitStack() as stack:
        try:
            with connection.starting():
                connected = await stack.enter_async_context(
                    remote.connect(sandbox, os.fsencode(path), connection, owner=owner, force_direct=settings.direct)
                )
                store = stack.enter_context(_open_store(source, settings, connection.patience, mounted_as))
                watches = remote.watches_for(sandbox, connected, settings.local_names)
                fs = await stack.enter_async_context(vfs.open_filesystem(connected, watches, settings, journal, store))
        except OSError as error:
            if isinstance(error, remote.NoAnswer) or error.errno not in _WRONG_PATH:
                raise
            reason = os.strerror(error.errno)
            raise Failure(f"cannot open {path} in the sandbox ({reason}): check the path", ExitCode.USAGE) from error
        yield fs
