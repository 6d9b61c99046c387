"""Listens on a mount's control socket. No request, however it goes wrong, ends the mount."""

import contextlib
import logging
import math
import os
import socket
from functools import partial

import trio

from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import protocol
from sandboxmount.control.mount_table import MountEntry
from sandboxmount.control.protocol import Message
from sandboxmount.daemon.failures import as_failure
from sandboxmount.daemon.requests.channel import Channel
from sandboxmount.daemon.requests.handlers import Handlers

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 0.25
_LAST_REPLY_SECONDS = 1


async def serve(
    mount: MountEntry, handlers: Handlers, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    path = directories.runtime() / protocol.socket_name(mount)
    with socket.socket(socket.AF_UNIX) as listening:
        path.unlink(missing_ok=True)  # The device number is ours now, so an earlier mount left this socket.
        with protocol.short_address(path) as address:
            listening.bind(address)
        path.chmod(0o600)
        ours = path.stat()
        listening.listen()
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
        task_status.started()
        try:
            await trio.serve_listeners(partial(_handle_connection, handlers), [listener])
        finally:
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(ours, path.stat()):  # A later mount may have the number by now.
                    path.unlink()


async def _handle_connection(handlers: Handlers, stream: trio.SocketStream) -> None:
    if not protocol.peer_is_same_user(stream.socket.fileno()):
        return
    channel = Channel(stream)
    try:
        await _handle_request(handlers, channel)
    except* trio.BrokenResourceError:
        log.debug("a control client left before its answer")


async def _handle_request(handlers: Handlers, channel: Channel) -> None:
    request = await channel.receive()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_report_progress, handlers, channel)
        reply = await _answer(handlers, request, channel)
        # The reply to `unmount` is sent while the daemon is cancelling its tasks, so it needs a shield.
        is_last = handlers.has_shut_down
        with trio.move_on_after(_LAST_REPLY_SECONDS if is_last else math.inf, shield=is_last):
            await channel.send(reply)
        nursery.cancel_scope.cancel()


async def _answer(handlers: Handlers, request: Message, channel: Channel) -> Message:
    try:
        with as_failure():
            return {"result": await handlers.answer(request, channel)}
    except Failure as failure:
        return {"error": str(failure), "code": failure.code}
    except Exception as error:
        if not ExceptionGroup("", [error]).subgroup(trio.BrokenResourceError):
            log.exception("a control request failed")
        return {"error": f"the daemon failed ({error!r}): see its log", "code": ExitCode.FAILED}


async def _report_progress(handlers: Handlers, channel: Channel) -> None:
    while True:
        await trio.sleep(_PROGRESS_SECONDS)
        await channel.send({"progress": handlers.progress()})
