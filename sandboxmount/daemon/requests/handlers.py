"""One method for each request that a running mount answers."""

import contextlib
import inspect
import os
import posixpath
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import trio

from sandboxmount import callers, kit
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted, describe
from sandboxmount.control import protocol
from sandboxmount.control.protocol import Message
from sandboxmount.daemon import forwarding
from sandboxmount.daemon.attach import AttachedSandbox
from sandboxmount.daemon.requests import pins
from sandboxmount.daemon.requests.changes import report_changes
from sandboxmount.daemon.requests.channel import Channel
from sandboxmount.daemon.requests.command_script import CommandScript
from sandboxmount.daemon.requests.execute import RemoteCommand
from sandboxmount.daemon.requests.git import GitRequests
from sandboxmount.daemon.requests.history import HistoryRequests
from sandboxmount.daemon.requests.status import encode_status
from sandboxmount.daemon.shutdown import Shutdown
from sandboxmount.daemon.wrapping import Wrapped
from sandboxmount.fuse import Session
from sandboxmount.remote import background

_MOST_USERS_NAMED = 5
_VOLUME_SECONDS = 600
_CONFLICT = "the sandbox changed a file at the same time, so your changes are in"
_REPLACED = "a save replaced a version that its program had not read, which is kept in"
_LINK_CODES = {"down": ExitCode.UNREACHABLE, "stopped": ExitCode.STOPPED, "gone": ExitCode.GONE}


class Handlers:
    """A handler takes the connection and the request's arguments, and returns the result or raises.

    A `path` argument is relative to the mounted directory.
    """

    def __init__(
        self,
        attached: AttachedSandbox,
        wrapped: Wrapped,
        session: Session,
        shutdown: Shutdown,
        log_file: Path | None,
        ports: forwarding.Ports,
    ) -> None:
        self._attached = attached
        self._wrapped = wrapped
        self._inotify = wrapped.inotify
        self._changes_commands = 0
        self._fs = attached.fs
        self._session = session
        self._shutdown = shutdown
        self._log_file = log_file
        self._forwards = forwarding.pairs_of(ports)
        self._script = CommandScript()
        self._commands: dict[str, RemoteCommand] = {}
        self._last_copy_reported = 0
        git = GitRequests(wrapped.guard, attached.fs.root)
        history = HistoryRequests(attached, wrapped.history, session.wait_for_closes)
        self._handlers: dict[str, Callable[..., Awaitable[Any]]] = {
            "status": self._status,
            "sync": self._sync,
            "unmount": self._unmount,
            "refresh": self._refresh,
            "changes": self._changes,
            "pin": self._pin,
            "unpin": self._unpin,
            "url": self._url,
            "retry": self._retry,
            "discard": self._discard,
            "exec": self._exec,
            "interrupt": self._interrupt,
            "forward": self._forward,
            "ports": self._ports,
            "history": history.update,
            "restoring": history.restoring,
            "review": git.review,
            "trust": git.trust,
            "revoke": git.revoke,
            "hook": git.hook,
        }

    @property
    def has_shut_down(self) -> bool:
        return self._shutdown.finished.is_set()

    def progress(self) -> Message:
        status = self._fs.status()
        return {"unsent_changes": status.unsent_changes, "unsent_bytes": status.unsent_bytes}

    async def answer(self, request: Message, channel: Channel) -> Any:
        try:
            handler, arguments = self._handlers[request["request"]], request["arguments"]
            is_ours = request["request"] in protocol.UNVERSIONED or arguments.pop("protocol") == protocol.VERSION
            inspect.signature(handler).bind(channel, **arguments)
        except (AttributeError, KeyError, TypeError):
            is_ours = False
        if not is_ours:
            raise Failure("this mount was made by another release of sandboxmount: mount it again")
        return await handler(channel, **arguments)

    async def _status(self, _: Channel) -> Message:
        await self._fs.check_copies()
        await self._wrapped.guard.check_hidden_files(self._fs.removed_among)
        self._fs.measure_cache()
        return encode_status(self._attached, self._wrapped, self._changes_commands, self._log_file, self._forwards)

    async def _sync(self, channel: Channel) -> Message:
        await self._session.wait_for_closes()
        try:
            await self._attached.connection.despite_outage(self._fs.sync)
        except OSError as error:
            status = self._fs.status()
            message = f"cannot deliver {counted(status.unsent_changes, 'change')}: {describe(error)}"
            raise Failure(message, _LINK_CODES.get(status.link, ExitCode.FAILED)) from error
        if history := self._wrapped.history:
            await history.flush()
        status = self._fs.status()
        for number, copy, is_conflict in sorted(status.conflicts + status.replaced):
            if number > self._last_copy_reported:
                self._last_copy_reported = number
                await channel.send({"warning": f"{_CONFLICT if is_conflict else _REPLACED} {os.fsdecode(copy)}"})
        return await self._status(channel)

    async def _sync_with_link(self, channel: Channel) -> Message:
        """For a request that needs the sandbox even if nothing is unsent."""
        status = await self._sync(channel)
        await self._attached.connection.wait_for_link()
        return status

    async def _unmount(self, channel: Channel, mountpoint: str, keep: bool, force: bool) -> Message:
        shutdown = self._shutdown
        channel.keep_open_until_exit()
        shutdown.keep = keep
        # The daemon starts to shut down as soon as the kernel has unmounted, which would cancel this task.
        with trio.CancelScope(shield=True):
            if not (force or shutdown.requested.is_set()):
                command = ["fusermount3", "-u", "--", mountpoint]
                async with self._inotify.paused() if self._inotify else contextlib.nullcontext():
                    done = await trio.run_process(command, capture_stderr=True, check=False)
                if done.returncode:
                    shutdown.keep = False
                    reason = os.fsdecode(done.stderr).rpartition(": ")[2].strip()
                    users = await trio.to_thread.run_sync(callers.users_of, mountpoint)
                    advice = f"{_name_users(users)}leave it and close its files, or add --force"
                    raise Failure(f"cannot unmount {mountpoint} ({reason}): {advice}")
            if keep:
                shutdown.stop_delivering()
            shutdown.requested.set()
            await shutdown.finished.wait()
        return await self._status(channel)

    async def _refresh(self, _: Channel, path: str, volumes: list[str] | None) -> None:
        if volumes is not None:
            sandbox = await self._attached.separate_handle()
            try:
                await sandbox.refresh_volumes(volumes, timeout=max(self._attached.settings.timeout, _VOLUME_SECONDS))
            except kit.SandboxError as error:
                if error.field != "volume_ids":
                    raise
                message = f"{sandbox.provider} does not say which volumes a sandbox has: name each with --volume ID"
                raise Failure(message, ExitCode.USAGE) from error
        self._fs.refresh(top := os.fsencode(self._sandbox_path(path)))
        self._fs.doubt_contents(top)
        await self._fs.wait_until_shown()

    async def _changes(self, channel: Channel, path: str, skip_ignored: bool) -> None:
        """This goes on until the client leaves, or the mount ends."""
        self._changes_commands += 1
        try:
            top = os.fsencode(self._sandbox_path(path))
            await report_changes(self._fs, top, channel, self._shutdown.requested, skip_ignored=skip_ignored)
        finally:
            self._changes_commands -= 1

    async def _pin(self, channel: Channel, path: str) -> Message:
        self._fs.note_use()
        await self._sync_with_link(channel)
        return await pins.pin(self._fs, os.fsencode(self._sandbox_path(path)), channel)

    async def _unpin(self, _: Channel, path: str) -> list[str]:
        return pins.unpin(self._fs, os.fsencode(self._sandbox_path(path)))

    async def _url(self, channel: Channel, path: str, seconds: int) -> str:
        await self._sync_with_link(channel)
        sandbox = await self._attached.separate_handle()
        return await sandbox.download_url(self._sandbox_path(path), expires_in=seconds)

    async def _retry(self, channel: Channel, numbers: list[int]) -> Message:
        self._fs.retry_parked(numbers)
        return await self._sync(channel)

    async def _discard(self, _: Channel, numbers: list[int]) -> None:
        self._fs.discard_parked(numbers)

    async def _exec(
        self,
        channel: Channel,
        job: str,
        argv: list[str],
        path: str,
        variables: list[str],
        is_utf8: bool = False,
        terminal: Message | None = None,
    ) -> int:
        self._fs.note_use()
        if parked := (await self._sync_with_link(channel))["parked"]:
            warning = f"the command will not see {counted(parked, 'parked change')}: see `sandboxmount unsent list`"
            await channel.send({"warning": warning})
        sandbox = await self._attached.separate_handle()
        command = await self._script.around(
            sandbox, argv, self._sandbox_path(path), variables, has_terminal=bool(terminal), is_utf8=is_utf8
        )
        self._commands[job] = RemoteCommand(sandbox, channel, self._fs.note_use)
        try:
            return await self._commands[job].run(command, kit.Terminal(**terminal) if terminal else None)
        finally:
            del self._commands[job]
            self._fs.refresh(self._fs.root)
            await self._fs.wait_until_shown()

    async def _interrupt(self, _: Channel, job: str) -> bool:
        """False if the command has not been started yet, or has ended."""
        if job in self._commands:
            self._commands[job].interrupt()
        return job in self._commands

    async def _forward(self, channel: Channel, ports: list[tuple[int, int]]) -> None:
        """This goes on until the client leaves, or the mount ends."""
        with forwarding.listening(ports) as sockets:
            forwarder = forwarding.Forwarder(sockets, self._attached.separate_handle, self._fs.note_use, channel.send)
            async with background() as nursery:
                nursery.start_soon(channel.receive)  # It raises as the client leaves, which frees the ports at once.
                await forwarder.check()
                nursery.start_soon(forwarder.run)
                await forwarder.announce()
                await self._shutdown.requested.wait()

    async def _ports(self, _: Channel) -> list[tuple[int, str]]:
        found = await forwarding.survey(await self._attached.separate_handle())
        return list(dict.fromkeys((each.port, each.address) for each in found.listeners))

    def _sandbox_path(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(os.fsdecode(self._fs.root), path))


def _name_users(users: dict[int, bytes]) -> str:
    names = [f"{os.fsdecode(program)} (pid {pid})" for pid, program in users.items()]
    if len(names) > _MOST_USERS_NAMED:
        names[_MOST_USERS_NAMED:] = [f"and {len(names) - _MOST_USERS_NAMED} more"]
    return f"it is in use by {', '.join(names)}; " if names else ""
