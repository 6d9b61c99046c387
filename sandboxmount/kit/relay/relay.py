"""Our end of one relay: starts its carriers, replaces those that are lost, and hands packets to channels."""

import asyncio
import contextlib
import errno
import hashlib
import itertools
import logging
import math
import secrets
import time
from typing import Any, NoReturn

from sandboxmount import bundle
from sandboxmount.kit._bridge import closed_error
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Output
from sandboxmount.kit.providers.base import RemoteProcess, unsupported
from sandboxmount.kit.providers.replies import malformed
from sandboxmount.kit.providers.tasks import Condition, all_of, on_this_loop
from sandboxmount.kit.relay import script
from sandboxmount.kit.relay.channel import Channel
from sandboxmount.kit.relay.link import Link
from sandboxmount.kit.relay.script import packets
from sandboxmount.kit.relay.script.session import Session

log = logging.getLogger(__name__)

_SILENCE_SECONDS = 3 * packets.HEARTBEAT_SECONDS
_FIRST_PACKET_SECONDS = 30  # A carrier may have to wait for a login shell.
_WRITE_SECONDS = 30
_START_SECONDS = 60
_LARGEST_WINDOW = 4 << 20
_CARRIER_BYTES = 256 << 20  # A provider with no limit on a process's output may be keeping all of it.
_COMPLAINT_BYTES = 300
_BANNER_BYTES = 64 << 10
_SECONDS_BETWEEN_CARRIERS = 0.5
# The shell stays, so that the relay can read its environment. A wrapper around python3 may alter the relay's own.
_UNDER_A_SHELL = ("sh", "-c", '"$@" $$; exit', "sh")


class _Final(Exception):
    """Another carrier would not help."""

    def __init__(self, error: SandboxError) -> None:
        self.error = error


class _CarrierIsFull(Exception):
    pass


class Relay:
    """`patience` is how long its channels outlast the link. With none open, it ends after `linger` seconds."""

    def __init__(self, link: Link, *, patience: float, linger: float = 0) -> None:
        limit = link.backend.traits.output_limit
        self._largest_window = min(_LARGEST_WINDOW, limit // 2) if limit else _LARGEST_WINDOW
        self.session = Session(self._largest_window)
        self.progress = Condition()
        self.is_ending = False
        self._link = link
        self._patience = patience
        self._linger = linger
        self._secret = secrets.token_bytes(16)
        self._name = hashlib.sha256(self._secret).hexdigest()
        self._channels: dict[int, Channel] = {}
        self._numbers = itertools.count(1)
        self._idle_timer: asyncio.TimerHandle | None = None
        self._has_output = Condition()
        self._serial = 0  # Of the present carrier. The tasks of an earlier one may be slow to notice cancelling.
        self._has_answered = False
        self._silent_at = math.inf  # When the carrier counts as lost, unless a packet comes.
        self._lost_at: float | None = None

    @property
    def is_reconnecting(self) -> bool:
        return self._lost_at is not None

    async def open(self, request: dict[str, Any]) -> Channel:
        """UNSUPPORTED means that the sandbox cannot run a relay, and that nothing was started."""
        if self._idle_timer:
            self._idle_timer.cancel()
        number = next(self._numbers)
        channel = self._channels[number] = Channel(self, number, request)
        try:
            await channel.opened()
        except BaseException:
            channel.release()
            raise
        return channel

    def send(self, kind: bytes, channel: int, payload: bytes = b"") -> None:
        self.session.queue(kind, channel, payload)
        self._has_output.notify()

    def forget(self, channel: int) -> None:
        del self._channels[channel]
        if not self._channels:
            self._idle_timer = asyncio.get_running_loop().call_later(self._linger, self.quit)

    def quit(self) -> None:
        if not self.is_ending:
            self.is_ending = True
            self.send(packets.QUIT, 0)

    async def run(self) -> None:
        failure = closed_error()
        try:
            await self._keep_connected()
        except _Final as final:
            failure = final.error
        except Exception as error:
            failure = self._link.as_sandbox_error(error)
        finally:
            self.is_ending = True
            for channel in self._channels.values():
                channel.fail(failure)
            self.progress.notify()

    async def _keep_connected(self) -> None:
        lease = self._patience + _SILENCE_SECONDS
        join = [*bundle.command(script), self._name]
        carrier = await self._start_carrier([*_UNDER_A_SHELL, *join, str(lease), str(self._largest_window)])
        while True:
            next_start_at = time.monotonic() + _SECONDS_BETWEEN_CARRIERS
            try:
                await self._use(carrier)
                if self.is_ending and self._lost_at is None:
                    return
            except _Final:
                raise
            except Exception as error:
                log.debug("a relay's carrier ended: %r", error)
            if self._lost_at is None:
                self._lost_at = time.monotonic()
            deadline = self._lost_at + self._patience
            await asyncio.sleep(next_start_at - time.monotonic())
            carrier = await self._link.retry(lambda: self._start_carrier(join), deadline)

    async def _start_carrier(self, argv: list[str]) -> RemoteProcess:
        async with asyncio.timeout(_START_SECONDS):
            return await self._link.backend.start_process(argv, None, stdin=True)

    async def _use(self, carrier: RemoteProcess) -> None:
        """Returns when the carrier exits, and raises if it is lost."""
        self._serial += 1
        self._silent_at = time.monotonic() + _FIRST_PACKET_SECONDS
        self.session.change_carrier()
        with contextlib.suppress(EOFError):
            await all_of(self._read(carrier, self._serial), self._write(carrier, self._serial), self._watch_silence())

    async def _read(self, carrier: RemoteProcess, serial: int) -> NoReturn:
        decoder, carried, complaint = packets.Decoder(packets.CHUNK_BYTES), 0, b""
        banner: bytes | None = b""  # What a wrapper around python3 has printed, until the relay's greeting comes.

        async def receive(output: Output) -> None:
            nonlocal carried, complaint, banner
            if output.stream == "stderr":
                complaint = (complaint + output.data)[-_COMPLAINT_BYTES:]
                return
            carried += len(output.data)
            if serial != self._serial or (carried > _CARRIER_BYTES and not self._link.backend.traits.output_limit):
                raise _CarrierIsFull
            data = output.data
            if banner is not None:
                banner, greeting, data = (banner + data).partition(packets.greeting(self._name))
                if greeting:
                    banner, self._has_answered = None, True
                elif len(banner) > _BANNER_BYTES:
                    raise _Final(malformed("packet"))
            try:
                if received := decoder.feed(data):
                    self._dispatch(received)
            except (packets.ProtocolError, ValueError) as error:
                raise _Final(malformed("packet")) from error

        code = await carrier.pump(on_this_loop(receive))
        said = complaint.decode(errors="replace").strip().rpartition("\n")[2]
        if not self._has_answered and (serial == 1 or code == 127):
            raise _Final(unsupported(f"do this without python3, 3.8 or later ({said or f'status {code}'})"))
        if code == packets.NO_RELAY:
            raise _Final(SandboxError(ErrorKind.FAILED, "our relay in the sandbox has ended, and its programs with it"))
        raise EOFError

    def _dispatch(self, received: list[packets.Packet]) -> None:
        self._silent_at, self._lost_at = time.monotonic() + _SILENCE_SECONDS, None
        for packet in received:
            if self.session.accept(packet) and (channel := self._channels.get(packet.channel)):
                channel.deliver(packet.kind, packet.payload)
        self.progress.notify()
        if not self.session.next_write_at:
            self._has_output.notify()

    async def _write(self, carrier: RemoteProcess, serial: int) -> None:
        hello = packets.Packet(packets.HELLO, serial, 0, self.session.received, self._secret).encode()
        try:
            while serial == self._serial:
                async with asyncio.timeout(_WRITE_SECONDS):
                    await carrier.write(hello + self.session.output())
                hello = b""
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self.session.next_write_at - time.monotonic()):
                        await self._has_output.until(lambda: not self.session.next_write_at)
        except (SandboxError, OSError) as error:
            if error.errno != errno.EPIPE:  # If the carrier has exited, its reader will say how.
                raise

    async def _watch_silence(self) -> NoReturn:
        while (left := self._silent_at - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left, _SILENCE_SECONDS))
        raise TimeoutError
