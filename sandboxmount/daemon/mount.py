"""One kernel mount, from its first call to the provider to its last delivery. Importing this needs FUSE."""

import contextlib
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import trio

from sandboxmount import bundle, vfs
from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted, describe
from sandboxmount.control import deleted
from sandboxmount.control.protocol import Message
from sandboxmount.daemon import forwarding
from sandboxmount.daemon.attach import AttachedSandbox, attach
from sandboxmount.daemon.config import MountConfig
from sandboxmount.daemon.kernel_mount import kernel_mount
from sandboxmount.daemon.process import launch, preflight
from sandboxmount.daemon.process.notify import Notifier
from sandboxmount.daemon.requests import server
from sandboxmount.daemon.requests.handlers import Handlers
from sandboxmount.daemon.shutdown import Shutdown
from sandboxmount.daemon.wrapping import wrap
from sandboxmount.remote import background

log = logging.getLogger(__name__)

_REPORT_SECONDS = 2
_STOP_EXTENSION_MICROSECONDS = 30_000_000


def run(config: MountConfig, *, foreground: bool, verbose: bool, announce: Callable[[], None]) -> int:
    """Mount, and return an exit status: in the foreground when the mount has ended, and otherwise when it is ready."""

    async def main(on_ready: Callable[[], None], log_file: Path | None) -> None:
        def report_ready() -> None:
            announce()  # While it still has the terminal.
            on_ready()

        with forwarding.listening(config.forwards) as ports:
            await MountDaemon(config, ports, on_ready=report_ready, log_file=log_file).run()

    bundle.scripts()
    if not foreground:
        return launch.in_background(main, config.mountpoint, verbose=verbose)
    launch.in_foreground(main, verbose=verbose)
    return 0


class MountDaemon:
    """Attaches the sandbox, mounts it, and serves until a signal, an unmount or the sandbox's deletion.

    A signal before the kernel mount exists cancels the start. After that, every way of ending goes through `Shutdown`.
    """

    def __init__(
        self, config: MountConfig, ports: forwarding.Ports, *, on_ready: Callable[[], None], log_file: Path | None
    ) -> None:
        self._config = config
        self._ports = ports
        self._on_ready = on_ready
        self._log_file = log_file
        self._notifier = Notifier()
        self._shutdown = Shutdown()
        self._is_starting = True

    async def run(self) -> None:
        # A mount under `nohup` is meant to outlive its terminal.
        hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *hangup) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._handle_signals, signals, nursery.cancel_scope)
                await self._attach_and_serve()
                nursery.cancel_scope.cancel()

    async def _handle_signals(self, signals: AsyncIterator[int], whole_run: trio.CancelScope) -> None:
        async for _ in signals:
            if self._is_starting:
                whole_run.cancel()
            elif self._shutdown.requested.is_set():
                log.info("not waiting any longer")
                self._shutdown.stop_delivering()
            self._shutdown.requested.set()

    async def _attach_and_serve(self) -> None:
        self._notifier.send(STATUS=f"Connecting to {self._config.source}")
        async with attach(self._config.source, self._config.settings) as attached, trio.open_nursery() as nursery:
            try:
                await self._serve(attached, nursery)
            finally:
                self._shutdown.finished.set()
            self._report_end(attached)
            nursery.cancel_scope.cancel()

    async def _serve(self, attached: AttachedSandbox, nursery: trio.Nursery) -> None:
        config, shutdown, fs = self._config, self._shutdown, attached.fs
        directories.make_private(directories.runtime())
        preflight.ensure_vacant(config.mountpoint)  # Something may have been mounted there while we connected.
        if warning := preflight.hidden_files_warning(config.mountpoint):
            log.warning("%s", warning)
        forwarder = forwarding.Forwarder(self._ports, attached.separate_handle, fs.note_use, _log_warning)
        if self._ports and not attached.connection.is_offline:
            await forwarder.check()
        wrapped = wrap(attached, config, nursery)
        async with kernel_mount(wrapped.fs, config) as (session, entry), background() as while_mounted:
            self._is_starting = False
            deleted.forget(config.mountpoint)
            if entry:
                handlers = Handlers(attached, wrapped, session, shutdown, self._log_file, self._ports)
                await nursery.start(server.serve, entry, handlers)
            if self._ports:
                while_mounted.start_soon(forwarder.run)
            if entry and wrapped.inotify:
                while_mounted.start_soon(wrapped.inotify.run, entry.device_number)
            self._report_ready(fs, nursery)
            await _first_of(shutdown.requested.wait, session.wait_unmounted, fs.wait_gone)
            shutdown.requested.set()
            self._notifier.send(STOPPING=1)
            # Programs may keep writing while it is mounted, so this wait has a deadline. The next one needs none.
            with trio.move_on_after(config.settings.timeout), contextlib.suppress(OSError):
                await shutdown.deliver(fs)
        try:
            await shutdown.deliver(fs)
        except OSError as error:
            log.warning("could not deliver everything: %s", describe(error))
        if wrapped.history:
            await wrapped.history.flush()

    def _report_ready(self, fs: vfs.SandboxFilesystem, nursery: trio.Nursery) -> None:
        status = fs.status()
        log.info("mounted %s on %s (%s remote)", self._config.source, self._config.mountpoint, status.remote)
        if status.parked:
            log.warning("%s parked earlier: see `sandboxmount unsent list`", counted(status.parked, "change"))
        self._notifier.send(READY=1, STATUS=self._summary(status))
        if self._notifier.has_listener:
            nursery.start_soon(self._report_to_systemd, fs)
        self._on_ready()

    async def _report_to_systemd(self, fs: vfs.SandboxFilesystem) -> None:
        reported = self._summary(fs.status())
        while True:
            await trio.sleep(_REPORT_SECONDS)
            status = fs.status()
            if (summary := self._summary(status)) != reported:
                self._notifier.send(STATUS=(reported := summary))
            if self._shutdown.requested.is_set() and status.unsent_changes:
                # Each delivery has its own deadline, so a long upload need not be cut short by systemd's.
                self._notifier.send(EXTEND_TIMEOUT_USEC=_STOP_EXTENSION_MICROSECONDS)

    def _summary(self, status: vfs.Status) -> str:
        link = "reconnecting" if status.is_reconnecting else status.link
        return f"{self._config.source}: link {link}, {status.unsent_changes} unsent, {status.parked} parked"

    def _report_end(self, attached: AttachedSandbox) -> None:
        status = attached.fs.status()
        left = status.unsent_changes + status.parked
        kept = f"kept {counted(left, 'unsent change')}"
        if status.link == "gone":
            deleted.note(self._config.mountpoint, str(attached.source))
            advice = f"{kept}: save them with `sandboxmount unsent export`, or all" if left else "save all"
            advice += " that this machine has of it with `sandboxmount rescue`"
            raise Failure(f"the sandbox has been deleted, so the mount has ended; {advice}", ExitCode.GONE)
        if left:
            log.warning("%s: see `sandboxmount unsent list`", kept)
        log.info("unmounted %s", self._config.mountpoint)


async def _log_warning(message: Message) -> None:
    log.warning("%s", message["warning"])


async def _first_of(*waits: Callable[[], Awaitable[object]]) -> None:
    async def wait_then_end(wait: Callable[[], Awaitable[object]]) -> None:
        await wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for wait in waits:
            nursery.start_soon(wait_then_end, wait)
