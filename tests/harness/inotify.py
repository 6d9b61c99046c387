"""Listening to the kernel's inotify events, as an editor does."""

import contextlib
import ctypes
import os
import struct

from tests.harness.waiting import wait_for

_libc = ctypes.CDLL(None, use_errno=True)
_HEADER = struct.Struct("iIII")
_NAMES = {
    0x2: "MODIFY",
    0x4: "ATTRIB",
    0x8: "CLOSE_WRITE",
    0x40: "MOVED_FROM",
    0x80: "MOVED_TO",
    0x100: "CREATE",
    0x200: "DELETE",
    0x400: "DELETE_SELF",
    0x800: "MOVE_SELF",
}


class Listener:
    """Each event is a string such as "CREATE d/f". One that is heard through a watch on `d/f` is "CREATE (d/f)"."""

    def __init__(self, top, descriptor):
        self._top, self._descriptor = top, descriptor
        self._paths = {}
        self._heard = []

    def watch(self, *paths):
        for path in paths:
            number = _libc.inotify_add_watch(self._descriptor, bytes(self._top / path), sum(_NAMES))
            assert number >= 0, os.strerror(ctypes.get_errno())
            self._paths[number] = path

    def take(self):
        """All that has been heard since the last time."""
        self._read()
        heard, self._heard = self._heard, []
        return heard

    def until(self, *wanted, seconds=20):
        """As `take`, once all of these have been heard."""
        try:
            wait_for(lambda: self._read() or set(wanted) <= set(self._heard), seconds)
        except AssertionError:
            raise AssertionError(f"wanted {wanted[:20]}, and heard {self._heard[-20:]}") from None
        return self.take()

    def _read(self):
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._descriptor, 1 << 16):
                while data:
                    number, mask, _, length = _HEADER.unpack_from(data)
                    name = os.fsdecode(data[_HEADER.size : _HEADER.size + length].rstrip(b"\0"))
                    data = data[_HEADER.size + length :]
                    if kind := _NAMES.get(mask & 0xFFF):
                        watched = self._paths[number]
                        self._heard.append(f"{kind} {os.path.join(watched, name) if name else f'({watched})'}")


@contextlib.contextmanager
def listening(top, *paths):
    descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    assert descriptor >= 0, os.strerror(ctypes.get_errno())
    try:
        listener = Listener(top, descriptor)
        listener.watch(*paths)
        yield listener
    finally:
        os.close(descriptor)
