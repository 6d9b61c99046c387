"""Open files that are held whole, so that git reads the very bytes that were checked."""

import errno
import itertools
from dataclasses import dataclass, replace

from sandboxmount.remote import os_error
from sandboxmount.vfs.api import NO_CALLER, Attributes, Filesystem, NewAttributes, Opened
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.guard.view import LONGEST_TEXT


@dataclass(eq=False)
class Held:
    ino: int
    shown: bytes
    stored: bytes
    is_appender: bool = False
    reader: int = NO_CALLER

    def as_stored(self, shown: bytes) -> bytes:
        return shown

    def note_flush(self) -> None:
        """What was written is complete."""

    async def store(self, fs: Filesystem, handle: int, shown: bytes) -> None:
        stored = self.as_stored(shown)
        kept = len(self.stored) if stored.startswith(self.stored) else _common_length(stored, self.stored)
        if kept < len(self.stored):
            await fs.setattr(NO_CALLER, self.ino, NewAttributes(size=kept), handle)
            self.stored = self.stored[:kept]
        if kept < len(stored):
            await fs.write(handle, kept, stored[kept:])
        self.shown, self.stored = shown, stored


class HeldFiles(Forwarding):
    """Each write stores what has changed in the whole text. The kernel keeps no pages of such a file."""

    def __init__(self, inner: Filesystem) -> None:
        super().__init__(inner)
        self._held: dict[int, Held] = {}  # By handle.

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        if handle is not None and (held := self._held.get(handle)) and wanted.size is not None:
            _require_room(wanted.size)
            await held.store(self._inner, handle, held.shown[: wanted.size].ljust(wanted.size, b"\0"))
            wanted = replace(wanted, size=None)
        return await self._inner.setattr(caller, ino, wanted, handle)

    async def read(self, handle: int, offset: int, length: int) -> bytes:
        if held := self._held.get(handle):
            return held.shown[offset : offset + length]
        return await self._inner.read(handle, offset, length)

    async def write(self, handle: int, offset: int, data: bytes) -> None:
        if (held := self._held.get(handle)) is None:
            await self._inner.write(handle, offset, data)
            return
        offset = len(held.shown) if held.is_appender else offset
        _require_room(offset + len(data))
        before, after = held.shown[:offset].ljust(offset, b"\0"), held.shown[offset + len(data) :]
        await held.store(self._inner, handle, before + data + after)

    async def flush(self, handle: int) -> None:
        if held := self._held.get(handle):
            held.note_flush()
        await self._inner.flush(handle)

    async def release(self, handle: int) -> None:
        self._held.pop(handle, None)
        await self._inner.release(handle)

    def _hold(self, opened: Opened, held: Held) -> Opened:
        self._held[opened.handle] = held
        return opened._replace(bypasses_pages=True, keeps_pages=False)


def _common_length(one: bytes, other: bytes) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _require_room(size: int) -> None:
    if size > LONGEST_TEXT:
        raise os_error(errno.EFBIG)
