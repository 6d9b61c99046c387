"""What a running mount can be asked."""

import inspect
import os
import posixpath
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from sandboxmount import kit, vfs
from sandboxmount.daemon import connect
from sandboxmount.daemon.channel import Channel
from sandboxmount.daemon.ending import Ending
from sandboxmount.daemon.errors import ExitCode, Failure
from sandboxmount.daemon.job import Job
from sandboxmount.daemon.protocol import Message
from sandboxmount.daemon.text import counted, describe

_VOLUME_SECONDS = 600
_LINK_CODES = {"down": ExitCode.UNREACHABLE, "stopped": ExitCode.STOPPED, "gone": ExitCode.GONE}


class Requests:
    """A `path` argument is relative to the mounted directory."""

    def __init__(
        self,
        sandbox: kit.Sandbox,
        fs: vfs.Filesystem,
        settings: vfs.Settings,
        ending: Ending,
        report: Callable[[], Message],
    ) -> None:
        self._sandbox = sandbox
        self._fs = fs
        self._settings = settings
        self._ending = ending
        self._report = report
        self._jobs: dict[str, Job] = {}
        self._conflicts_told: tuple[bytes, ...] = ()
        self._handlers: dict[str, Callable[..., Awaitable[Any]]] = {
            "status": self._status,
            "sync": self._sync,
            "unmount": self._unmount,
            "refresh": self._refresh,
            "url": self._url,
            "retry": self._retry,
            "discard": self._discard,
            "exec": self._exec,
            "interrupt": self._interrupt,
        }

    @property
    def is_over(self) -> bool:
        return self._ending.finished.is_set()

    def backlog(self) -> Message:
        status = self._fs.status()
        return {"unsent_changes": status.unsent_changes, "unsent_bytes": status.unsent_bytes}

    async def answer(self, request: Message, channel: Channel) -> Any:
        try:
            handler, arguments = self._handlers[request["request"]], request["arguments"]
            inspect.signature(handler).bind(channel, **arguments)
        except (KeyError, TypeError):
            raise Failure("this mount was made by another release of sandboxmount: mount it again") from None
        return await handler(channel, **arguments)

    async def _status(self, _: Channel) -> Message:
        return self._report()

    async def _sync(self, channel: Channel) -> Message:
        try:
            await self._fs.sync()
        except OSError as error:
            status = self._fs.status()
            message = f"cannot deliver {counted(status.unsent_changes, 'change')}: {describe(error)}"
            raise Failure(message, _LINK_CODES.get(status.link, ExitCode.FAILED)) from error
        told, self._conflicts_told = self._conflicts_told, self._fs.status().conflicts
        for path in self._conflicts_told:
            if path not in told:
                warning = f"the sandbox changed a file at the same time, so your changes are in {os.fsdecode(path)}"
                await channel.send({"warning": warning})
        return await self._status(channel)

    async def _unmount(self, channel: Channel, mountpoint: str, keep: bool, force: bool) -> Message:
        ending = self._ending
        channel.keep_open_until_exit()
        ending.keep = keep
        # The daemon starts to shut down as soon as the kernel lets go, and would cancel this.
        with trio.CancelScope(shield=True):
            if not (force or ending.asked.is_set()):
                command = ["fusermount3", "-u", "--", mountpoint]
                done = await trio.run_process(command, capture_stderr=True, check=False)
                if done.returncode:
                    ending.keep = False
                    reason = os.fsdecode(done.stderr).rpartition(": ")[2].strip()
                    advice = "leave it and close its files, or add --force"
                    raise Failure(f"cannot unmount {mountpoint} ({reason}): {advice}")
            if keep:
                ending.hurry()
            ending.asked.set()
            await ending.finished.wait()
        return await self._status(channel)

    async def _refresh(self, _: Channel, path: str, volumes: list[str] | None) -> None:
        if volumes is not None:
            sandbox = await self._own_handle()
            try:
                await sandbox.refresh_volumes(volumes, timeout=max(self._settings.timeout, _VOLUME_SECONDS))
            except kit.SandboxError as error:
                if error.field != "volume_ids":
                    raise
                message = f"{sandbox.provider} does not say which volumes a sandbox has: name each with --volume ID"
                raise Failure(message, ExitCode.USAGE) from error
        self._fs.refresh(os.fsencode(self._in_sandbox(path)))

    async def _url(self, channel: Channel, path: str, seconds: int) -> str:
        await self._sync(channel)
        sandbox = await self._own_handle()
        return await sandbox.download_url(self._in_sandbox(path), expires_in=seconds)

    async def _retry(self, channel: Channel, numbers: list[int]) -> Message:
        self._fs.ledger.retry(numbers)
        return await self._sync(channel)

    async def _discard(self, _: Channel, numbers: list[int]) -> None:
        self._fs.ledger.discard(numbers)

    async def _exec(self, channel: Channel, job: str, argv: list[str], path: str) -> int:
        self._fs.touch()
        if parked := (await self._sync(channel))["parked"]:
            warning = f"the command will not see {counted(parked, 'parked change')}: see `sandboxmount unsent list`"
            await channel.send({"warning": warning})
        self._jobs[job] = Job(await self._own_handle(), channel)
        try:
            return await self._jobs[job].run(argv, self._in_sandbox(path))
        finally:
            del self._jobs[job]
            self._fs.refresh(self._fs.root)

    async def _interrupt(self, _: Channel, job: str) -> bool:
        """False if the command has not been started yet, or is over."""
        if job in self._jobs:
            self._jobs[job].interrupt()
        return job in self._jobs

    async def _own_handle(self) -> kit.Sandbox:
        """A handle that holds up no file call, and whose use will not start a sandbox unasked."""
        sandbox, settings = self._sandbox.clone(), self._settings
        if settings.start or sandbox.traits.wakes_on_request:
            await connect.ensure_running(sandbox, start=settings.start, timeout=settings.timeout)
        return sandbox

    def _in_sandbox(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(os.fsdecode(self._fs.root), path))
