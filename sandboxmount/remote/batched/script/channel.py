"""Requests from stdin and replies to stdout, with a detour through the staging directory for large ones."""

from __future__ import annotations

import os
import select
import time
from contextlib import suppress

from . import frames, protocol, staging

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Frame, Head

_STDIN, _STDOUT = 0, 1
_SLOWEST_RATE = 32 << 10  # Bytes a second, for what is known to be on its way.
_LONGEST_WAIT_FOR_FETCH = 120.0


class Requests:
    def __init__(self) -> None:
        self._decoder = _decoder()

    def next(self, busy_for: float) -> Frame | None:
        """None at the end of input, or once the client has had `busy_for` seconds and then been quiet too long."""
        while True:
            frame = self._decoder.take()
            if frame is not None:
                return frame
            timeout = protocol.LINGER + busy_for + self._decoder.awaited / _SLOWEST_RATE
            data = os.read(_STDIN, 1 << 20) if select.select([_STDIN], [], [], timeout)[0] else b""
            if not data:
                return None
            self._decoder.feed(data)


def _decoder() -> frames.Decoder:
    return frames.Decoder(protocol.MAX_REQUEST_HEAD, protocol.MAX_REQUEST_BLOB)


def staged_request(pointer: Head) -> Frame | None:
    """The request that the client left in the staging directory, unless it has been lost or damaged."""
    path = os.path.join(pointer["staging"], pointer["name"])
    decoder = _decoder()
    try:
        staging.ensure(pointer["staging"].encode("latin-1"))  # Or another user could have left it there.
        with open(path.encode("latin-1"), "rb") as file:
            os.unlink(file.name)
            decoder.feed(file.read())
        return decoder.take()
    except (OSError, frames.FrameError):
        return None


class Reply:
    """The frames that answer one request.

    If the request has `spill`, stdout takes only frames up to one size and up to a total. From the first that
    does not fit, frames gather in a staged file, and stdout gets its name.
    """

    def __init__(self, request: Head) -> None:
        self._serial = request["serial"]
        self._received_at = time.time()
        self._staging = staging.of(request)
        limits: list[float] = request.get("spill", [float("inf")] * 2)
        self._largest, self._room = limits
        self._held: list[bytes] = []
        self._spills: list[bytes] = []
        self._sent = 0
        self.fetch_seconds = 0.0  # How long a slow client may take to reach the last staged file.

    def send(self, head: Head, blob: bytes = b"") -> None:
        frame = frames.encode({**head, "serial": self._serial}, blob)
        if not self._held and len(frame) <= min(self._largest, self._room):
            self._room -= len(frame)
            self._sent += len(frame)
            write_all(_STDOUT, frame)
            return
        if sum(map(len, self._held)) + len(frame) > protocol.MAX_SPILL:
            self._spill()
        self._held.append(frame)

    def finish(self, head: Head, blob: bytes = b"") -> None:
        self.send({**head, "clock": self._received_at}, blob)
        if self._held:
            self._spill()

    def clean_up(self) -> None:
        """Call once the client has moved on."""
        for path in self._spills:
            with suppress(OSError):
                os.unlink(path)

    def _spill(self) -> None:
        data, self._held = b"".join(self._held), []
        name = "reply." + os.urandom(10).hex()
        if self._staging is not None and self._store(self._staging, name, data):
            self.fetch_seconds = min(self._sent / _SLOWEST_RATE, _LONGEST_WAIT_FOR_FETCH)
            self._sent += len(data)
            data = frames.encode({"serial": self._serial, "spilled": name})
        write_all(_STDOUT, data)

    def _store(self, directory: bytes, name: str, data: bytes) -> bool:
        path = os.path.join(directory, name.encode())
        try:
            staging.ensure(directory)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(data)
        except OSError:
            with suppress(OSError):
                os.unlink(path)
            return False
        self._spills.append(path)
        return True


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
