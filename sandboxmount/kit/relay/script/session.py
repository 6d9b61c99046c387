"""Delivers packets once and in order, whatever becomes of a carrier. It does no I/O, so both ends use it."""

from __future__ import annotations

import time
from collections import deque
from itertools import islice

from . import packets
from .packets import Packet, ProtocolError

_SMALLEST_WINDOW = 128 << 10
# Small packets are acknowledged late, because on some providers a key would have to wait behind that write.
_ACKNOWLEDGE_BYTES = _SMALLEST_WINDOW // 4


class Window:
    """How much may be unacknowledged: what the link has carried in the last few round trips.

    That is enough to fill the link. Any more would only queue, ahead of other channels and of the mount.
    """

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._round_trip = 1.0  # The quickest that has been seen.
        self._recent: deque[tuple[float, int]] = deque()
        self._recent_bytes = 0

    def record(self, size: int, sent_at: float, now: float) -> None:
        self._round_trip = min(self._round_trip, now - sent_at)
        self._recent.append((now, size))
        self._recent_bytes += size
        self._forget_old(now)

    def size(self, now: float) -> int:
        self._forget_old(now)
        return min(max(self._recent_bytes, _SMALLEST_WINDOW), self._largest)

    def _forget_old(self, now: float) -> None:
        while self._recent and self._recent[0][0] < now - 3 * self._round_trip - 0.1:
            self._recent_bytes -= self._recent.popleft()[1]


class Session:
    def __init__(self, largest_window: int) -> None:
        self.queued = 0  # Packets are numbered from 1, so these three counts are also the last one's number.
        self.acknowledged = 0
        self.received = 0
        self._window = Window(largest_window)
        self._unacknowledged: deque[tuple[Packet, float]] = deque()
        self._unacknowledged_bytes = 0
        self._written = 0  # The last packet that the present carrier has been given.
        self._written_at = time.monotonic()
        self._owed_bytes = 0

    @property
    def has_room(self) -> bool:
        """Whether more data should be queued now. Other packets are small, and need not wait."""
        return self._unacknowledged_bytes < self._window.size(time.monotonic())

    @property
    def next_write_at(self) -> float:
        """When `output` should next be called."""
        is_due = self._written < self.queued or self._owed_bytes >= _ACKNOWLEDGE_BYTES
        return 0.0 if is_due else self._written_at + packets.HEARTBEAT_SECONDS

    def queue(self, kind: bytes, channel: int = 0, payload: bytes = b"") -> None:
        self.queued += 1
        packet = Packet(kind, channel, self.queued, self.received, payload)
        self._unacknowledged.append((packet, time.monotonic()))
        self._unacknowledged_bytes += packet.size

    def acknowledge_soon(self) -> None:
        self._owed_bytes = _ACKNOWLEDGE_BYTES

    def change_carrier(self) -> None:
        self._written = self.acknowledged
        self.acknowledge_soon()

    def output(self) -> bytes:
        """What the carrier has not been given yet, and an acknowledgement."""
        unwritten = islice(self._unacknowledged, max(0, self._written - self.acknowledged), None)
        parts = [packet.encode() for packet, _ in unwritten]
        parts.append(Packet(packets.HEARTBEAT, 0, 0, self.received, b"").encode())
        self._written, self._written_at, self._owed_bytes = self.queued, time.monotonic(), 0
        return b"".join(parts)

    def accept(self, packet: Packet) -> bool:
        """Take in a packet's acknowledgement, and return whether the packet is one to act on."""
        if packet.acknowledged > self.queued or packet.number > self.received + 1:
            raise ProtocolError("a packet is out of order")
        while self.acknowledged < packet.acknowledged:
            delivered, queued_at = self._unacknowledged.popleft()
            self.acknowledged += 1
            self._unacknowledged_bytes -= delivered.size
            self._window.record(delivered.size, queued_at, time.monotonic())
        if packet.number <= self.received:
            return False
        self.received += 1
        self._owed_bytes += packet.size
        return True
