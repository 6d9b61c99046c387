"""The relay's loop. It ends when the client says so, or has been silent for the length of the lease."""

from __future__ import annotations

import hashlib
import json
import os
import select
import signal
import time
from functools import partial

from . import carriers, packets
from .ports import Port
from .programs import Program, TerminalProgram
from .session import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from .channels import Channel, Wait

_HELLO_SECONDS = 30.0
_TICK_SECONDS = 0.5


class Server:
    def __init__(self, name: str, lease: float, largest_window: int) -> None:
        self._name = name
        self._lease = lease
        self._session = Session(largest_window)
        self._channels: dict[int, Channel] = {}
        self._listener = carriers.listen(name)
        self._carrier = carriers.own_streams()
        self._serial = 0
        self._newcomers: list[carriers.Carrier] = []  # They have not said HELLO yet.
        self._ends_at = time.monotonic() + min(lease, _HELLO_SECONDS)
        self._quit_at: float | None = None
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        # Unlike an ignored signal, a handler is not passed on to our programs.
        for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, lambda *_: None)

    def run(self) -> None:
        os.write(self._carrier.stdout, packets.greeting(self._name))
        self._session.acknowledge_soon()
        while self._advance():
            self._write()
            waits = list(self._waits())
            events: dict[int, int] = {}
            for descriptor, wanted, _ in waits:
                events[descriptor] = events.get(descriptor, 0) | wanted
            poll = select.poll()
            for descriptor, wanted in events.items():
                poll.register(descriptor, wanted)
            ready = dict(poll.poll(_TICK_SECONDS * 1000))
            for descriptor, _, act in waits:
                if descriptor in ready:
                    act()

    def _advance(self) -> bool:
        """Do what waits for no descriptor. Returns False when it is time to exit."""
        now = time.monotonic()
        if now >= self._ends_at:
            self._quit()
        for carrier in self._newcomers:
            if now - carrier.opened_at > _HELLO_SECONDS:
                carrier.close()
        self._newcomers = [carrier for carrier in self._newcomers if carrier.is_open]
        self._channels = {number: channel for number, channel in self._channels.items() if channel.advance()}
        # Programs end within seconds, but a server may be slow to read an upload that is complete.
        return self._quit_at is None or (bool(self._channels) and now - self._quit_at < self._lease)

    def _waits(self) -> Iterator[Wait]:
        yield self._signals, select.POLLIN, self._take_signals
        yield self._listener.fileno(), select.POLLIN, self._accept
        for carrier in (self._carrier, *self._newcomers):
            if carrier.is_open:
                yield carrier.stdin, select.POLLIN, partial(self._read, carrier)
        if self._carrier.is_open and self._carrier.unwritten:
            yield self._carrier.stdout, select.POLLOUT, self._carrier.write
        # When there is room for only some, the channels that have waited longest get it.
        for channel in sorted(self._channels.values(), key=lambda each: each.read_at):
            yield from channel.waits()

    def _write(self) -> None:
        carrier = self._carrier
        if carrier.is_open and not carrier.unwritten and self._session.next_write_at <= time.monotonic():
            carrier.unwritten += self._session.output()
            carrier.write()

    def _take_signals(self) -> None:
        """SIGTERM may be a shutdown, or a `pkill -f python` that was not meant for us. A client's next packet tells."""
        if signal.SIGTERM in os.read(self._signals, 4096):
            self._ends_at = min(self._ends_at, time.monotonic() + 4 * packets.HEARTBEAT_SECONDS)

    def _accept(self) -> None:
        if carrier := carriers.accept(self._listener):
            self._newcomers.append(carrier)

    def _read(self, carrier: carriers.Carrier) -> None:
        for packet in carrier.read():
            if packet.kind == packets.HELLO:
                self._greet(carrier, packet)
            elif carrier is self._carrier and self._serial:
                self._ends_at = time.monotonic() + self._lease
                if self._session.accept(packet) and self._quit_at is None:
                    self._handle(packet)

    def _greet(self, carrier: carriers.Carrier, hello: packets.Packet) -> None:
        # A carrier that the client has given up on may still arrive, after its replacement.
        if hashlib.sha256(hello.payload).hexdigest() != self._name or hello.channel <= self._serial:
            carrier.close()
            return
        if carrier is not self._carrier:
            self._carrier.close()
            self._newcomers.remove(carrier)
        self._carrier, self._serial = carrier, hello.channel
        self._session.accept(hello)
        self._session.change_carrier()

    def _handle(self, packet: packets.Packet) -> None:
        if packet.kind == packets.QUIT:
            self._quit()
        elif packet.kind == packets.OPEN:
            self._channels[packet.channel] = self._open(packet.channel, packet.payload)
        elif packet.kind == packets.CLOSE:
            self._channels[packet.channel].close()
        else:
            self._channels[packet.channel].handle(packet.kind, packet.payload)

    def _open(self, number: int, payload: bytes) -> Channel:
        request = json.loads(payload)
        if "port" in request:
            return Port(self._session, number, request["window"], request["port"])
        return (TerminalProgram if request["terminal"] else Program)(self._session, number, request["window"], request)

    def _quit(self) -> None:
        if self._quit_at is None:
            for channel in self._channels.values():
                if channel.closed_at is None:
                    channel.close()
            self._quit_at = time.monotonic()
