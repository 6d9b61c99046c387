"""One mount, from its first call to the provider to its last delivery."""

import contextlib
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import trio

from sandboxmount import kit, vfs
from sandboxmount.daemon import client, connect, directories, preflight, server
from sandboxmount.daemon.attachment import attached
from sandboxmount.daemon.ending import Ending
from sandboxmount.daemon.errors import ExitCode, Failure
from sandboxmount.daemon.notify import Notifier
from sandboxmount.daemon.plan import Plan
from sandboxmount.daemon.report import encode_status
from sandboxmount.daemon.requests import Requests
from sandboxmount.daemon.text import counted, describe

log = logging.getLogger(__name__)

_HANDOVER_SECONDS = 5
_REPORT_SECONDS = 2
_STOP_EXTENSION_MICROSECONDS = 30_000_000


class Life:
    def __init__(self, plan: Plan, *, on_ready: Callable[[], None], log_file: Path | None) -> None:
        self._plan = plan
        self._on_ready = on_ready
        self._log_file = log_file
        self._notifier = Notifier()
        self._ending = Ending()
        self._is_starting = True

    async def run(self) -> None:
        # A mount under `nohup` is meant to outlive its terminal.
        hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *hangup) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._obey, signals, nursery.cancel_scope)
                await self._open_and_serve()
                nursery.cancel_scope.cancel()

    async def _obey(self, signals: AsyncIterator[int], everything: trio.CancelScope) -> None:
        async for _ in signals:
            if self._is_starting:
                everything.cancel()
            elif self._ending.asked.is_set():
                log.info("not waiting any longer")
                self._ending.hurry()
            self._ending.asked.set()

    async def _open_and_serve(self) -> None:
        source, settings = self._plan.source, self._plan.settings
        self._notifier.send(STATUS=f"Connecting to {source}")
        async with connect.open_sandbox(source, settings.timeout) as sandbox:
            await connect.ensure_running(sandbox, start=settings.start, timeout=settings.timeout)
            if warning := connect.deletion_warning(sandbox):
                log.warning("%s", warning)
            async with (
                self._journal(sandbox) as journal,
                connect.open_filesystem(sandbox, source.path, settings, journal) as fs,
                trio.open_nursery() as helpers,
            ):
                try:
                    await self._serve(sandbox, fs, helpers)
                finally:
                    self._ending.finished.set()
                self._conclude(fs.status())
                helpers.cancel_scope.cancel()

    @contextlib.asynccontextmanager
    async def _journal(self, sandbox: kit.Sandbox) -> AsyncIterator[vfs.Journal | None]:
        source = self._plan.source
        origin = vfs.Origin(source.provider, sandbox.id, source.path)
        identified = replace(source, sandbox=sandbox.id)
        deadline = trio.current_time() + _HANDOVER_SECONDS
        journal = None
        with contextlib.ExitStack() as stack:
            while journal is None and not self._plan.settings.read_only:
                try:
                    journal = stack.enter_context(vfs.Journal.open(directories.state(), origin))
                except vfs.JournalBusy as error:
                    if holder := await trio.to_thread.run_sync(client.journal_holder, identified):
                        advice = "unmount it, or add --read-only"
                        raise Failure(f"{source} is already mounted for writing on {holder.path}: {advice}") from error
                    # After `fusermount3 -u`, the last daemon holds the journal until it has finished delivering.
                    if trio.current_time() > deadline:
                        raise
                    await trio.sleep(0.1)
            for row in journal.damaged_rows() if journal else ():
                log.warning("parked change %d: %s", row.number, row.reason)
            yield journal

    async def _serve(self, sandbox: kit.Sandbox, fs: vfs.Filesystem, helpers: trio.Nursery) -> None:
        plan, ending = self._plan, self._ending
        directories.make_private(directories.runtime())
        preflight.check_vacant(plan.mountpoint)  # Again, since connecting took a while.
        async with attached(fs, plan) as (session, mount):
            self._is_starting = False
            if mount:
                report = partial(encode_status, plan.source, sandbox, fs, plan.settings, self._log_file)
                await helpers.start(server.serve, mount, Requests(sandbox, fs, plan.settings, ending, report))
            self._announce(fs, helpers)
            await _first_of(ending.asked.wait, session.wait_unmounted, fs.wait_gone)
            ending.asked.set()
            self._notifier.send(STOPPING=1)
            # Programs may still be writing, so this round has an end. The one after unmounting has none.
            with trio.move_on_after(plan.settings.timeout), contextlib.suppress(OSError):
                await ending.deliver(fs)
        try:
            await ending.deliver(fs)
        except OSError as error:
            log.warning("could not deliver everything: %s", describe(error))

    def _announce(self, fs: vfs.Filesystem, helpers: trio.Nursery) -> None:
        status = fs.status()
        log.info("mounted %s on %s (%s remote)", self._plan.source, self._plan.mountpoint, status.remote)
        if status.parked:
            log.warning("%s parked earlier: see `sandboxmount unsent list`", counted(status.parked, "change"))
        self._notifier.send(READY=1, STATUS=self._summary(status))
        if self._notifier.is_heard:
            helpers.start_soon(self._keep_systemd_informed, fs)
        self._on_ready()

    async def _keep_systemd_informed(self, fs: vfs.Filesystem) -> None:
        said = self._summary(fs.status())
        while True:
            await trio.sleep(_REPORT_SECONDS)
            status = fs.status()
            if (summary := self._summary(status)) != said:
                self._notifier.send(STATUS=(said := summary))
            if self._ending.asked.is_set() and status.unsent_changes:
                # Each delivery has its own deadline, so a long upload need not be cut short by systemd's.
                self._notifier.send(EXTEND_TIMEOUT_USEC=_STOP_EXTENSION_MICROSECONDS)

    def _summary(self, status: vfs.Status) -> str:
        return f"{self._plan.source}: link {status.link}, {status.unsent_changes} unsent, {status.parked} parked"

    def _conclude(self, status: vfs.Status) -> None:
        left = status.unsent_changes + status.parked
        kept = f"kept {counted(left, 'unsent change')}"
        if status.link == "gone":
            advice = f"; {kept}: save them with `sandboxmount unsent export`" if left else ""
            raise Failure(f"the sandbox has been deleted, so the mount has ended{advice}", ExitCode.GONE)
        if left:
            log.warning("%s: see `sandboxmount unsent list`", kept)
        log.info("unmounted %s", self._plan.mountpoint)


async def _first_of(*waits: Callable[[], Awaitable[object]]) -> None:
    async def wait_then_end(wait: Callable[[], Awaitable[object]]) -> None:
        await wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for wait in waits:
            nursery.start_soon(wait_then_end, wait)
