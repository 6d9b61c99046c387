"""Listens on a mount's control socket. No request, however it goes wrong, ends the mount."""

import contextlib
import logging
import math
import os
import socket
from functools import partial

import trio

from sandboxmount.daemon import directories, protocol
from sandboxmount.daemon.channel import Channel
from sandboxmount.daemon.connect import as_failure
from sandboxmount.daemon.errors import ExitCode, Failure
from sandboxmount.daemon.mount_table import Mount
from sandboxmount.daemon.protocol import Message
from sandboxmount.daemon.requests import Requests

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 0.25
_FAREWELL_SECONDS = 1


async def serve(
    mount: Mount, requests: Requests, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    path = directories.runtime() / protocol.socket_name(mount)
    with socket.socket(socket.AF_UNIX) as listening:
        path.unlink(missing_ok=True)  # The device number is ours now, so this was an earlier mount's.
        with protocol.short_address(path) as address:
            listening.bind(address)
        path.chmod(0o600)
        ours = path.stat()
        listening.listen()
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
        task_status.started()
        try:
            await trio.serve_listeners(partial(_attend, requests), [listener])
        finally:
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(ours, path.stat()):  # A later mount may have the number by now.
                    path.unlink()


async def _attend(requests: Requests, stream: trio.SocketStream) -> None:
    if not protocol.peer_is_us(stream.socket.fileno()):
        return
    channel = Channel(stream)
    try:
        await _converse(requests, channel)
    except* trio.BrokenResourceError:
        log.debug("a control client left before its answer")


async def _converse(requests: Requests, channel: Channel) -> None:
    request = await channel.receive()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_report_progress, requests, channel)
        reply = await _answer(requests, request, channel)
        # Whoever asked for the unmount is answered while the daemon is already shutting down.
        with trio.move_on_after(_FAREWELL_SECONDS if requests.is_over else math.inf, shield=requests.is_over):
            await channel.send(reply)
        nursery.cancel_scope.cancel()


async def _answer(requests: Requests, request: Message, channel: Channel) -> Message:
    try:
        with as_failure():
            return {"result": await requests.answer(request, channel)}
    except Failure as failure:
        return {"error": str(failure), "code": failure.code}
    except Exception as error:
        if not ExceptionGroup("", [error]).subgroup(trio.BrokenResourceError):
            log.exception("a control request failed")
        return {"error": f"the daemon failed ({error!r}): see its log", "code": ExitCode.FAILED}


async def _report_progress(requests: Requests, channel: Channel) -> None:
    while True:
        await trio.sleep(_PROGRESS_SECONDS)
        await channel.send({"progress": requests.backlog()})
