"""One `sandboxmount exec` or `shell`: a command in the sandbox, with its streams on a control connection."""

import base64
import errno
import logging
import signal
from collections.abc import Callable
from typing import NoReturn

import trio

from sandboxmount import kit
from sandboxmount.control import protocol
from sandboxmount.daemon.requests.channel import Channel
from sandboxmount.remote import background

log = logging.getLogger(__name__)

_RESUME_SECONDS = 900
_GRACE_SECONDS = 3
_CLEAN_UP_SECONDS = 10
_TICK_SECONDS = 0.5


class RemoteCommand:
    """`note_use` is called for as long as the command runs, and keeps the mount awake."""

    def __init__(self, sandbox: kit.Sandbox, channel: Channel, note_use: Callable[[], None]) -> None:
        self._sandbox = sandbox
        self._channel = channel
        self._note_use = note_use
        self._interrupted = trio.Event()
        self._size = (0, 0)
        self._resized = trio.Event()

    def interrupt(self) -> None:
        self._interrupted.set()

    async def run(self, command: list[str], terminal: kit.Terminal | None) -> int:
        """Return the exit status."""
        async with self._sandbox.spawn(command, terminal=terminal, resume_within=_RESUME_SECONDS) as process:
            try:
                await self._carry_streams(process)
            except BaseException:
                with trio.move_on_after(_CLEAN_UP_SECONDS, shield=True):
                    await _terminate(process, signal.SIGHUP if terminal else signal.SIGTERM)
                raise
            return await process.wait()

    async def _carry_streams(self, process: kit.Process) -> None:
        await self._channel.send({"started": True})
        async with background() as nursery:
            nursery.start_soon(self._forward_input, process)
            nursery.start_soon(self._follow_size, process)
            nursery.start_soon(self._end_if_interrupted, process)
            nursery.start_soon(self._report_link, process)
            async for stream, data in process:
                for start in range(0, len(data), protocol.CHUNK_BYTES):
                    chunk = data[start : start + protocol.CHUNK_BYTES]
                    await self._channel.send({stream: base64.b64encode(chunk).decode()})

    async def _forward_input(self, process: kit.Process) -> None:
        try:
            while True:
                message = await self._channel.receive()
                if "resize" in message:
                    self._size = message["resize"]
                    self._resized.set()
                elif data := base64.b64decode(message["stdin"]):
                    await process.send(data)
                else:
                    await process.close_stdin()
        except kit.SandboxError as error:
            # A command need not read all of its input. After any other error, it would mistake a part for the whole.
            if error.errno != errno.EPIPE:
                raise

    async def _follow_size(self, process: kit.Process) -> NoReturn:
        """A resize can cost a command, so only the latest size is sent, and no key waits for it."""
        while True:
            await self._resized.wait()
            self._resized = trio.Event()
            await process.resize(*self._size, timeout=0)

    async def _end_if_interrupted(self, process: kit.Process) -> None:
        await self._interrupted.wait()
        await process.send_signal(signal.SIGINT, timeout=0)
        await trio.sleep(_GRACE_SECONDS)
        await process.kill(timeout=0)

    async def _report_link(self, process: kit.Process) -> NoReturn:
        """A loss that is mended within a tick or two is not worth a message."""
        was_reconnecting = is_reported = False
        while True:
            self._note_use()
            is_down = was_reconnecting and process.is_reconnecting
            was_reconnecting = process.is_reconnecting
            if is_down != is_reported:
                is_reported = is_down
                await self._channel.send({"link": "down" if is_down else "up"})
            await trio.sleep(_TICK_SECONDS)


async def _terminate(process: kit.Process, number: signal.Signals) -> None:
    """Kit would end it too, but in the background, which a daemon that is exiting does not wait for."""
    try:
        for each in (number, signal.SIGKILL):
            await process.send_signal(each)
            with trio.move_on_after(_GRACE_SECONDS):
                async for _ in process:
                    pass
                return
    except kit.SandboxError as error:
        log.warning("a command may still be running in the sandbox: %s", error)
