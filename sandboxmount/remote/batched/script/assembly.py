"""Joins a new file's first parts while its last are on their way, so that little is left to copy at the end.

The joined bytes have no name, and go when this script does. The parts stay, so any script can do without them.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from . import contents, staging, stats
from .channel import write_all
from .payload import Payload

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Head
    from .step import Step

_SPARE_ROOM = 4  # Times the file's size, since a script that lacks these bytes needs room for its own copy.


class _Assembly:
    def __init__(self, directory: bytes, mode: int) -> None:
        if not hasattr(os, "O_TMPFILE"):  # This Python was built for an old C library.
            raise stats.failure(errno.ENOTSUP)
        self.directory = os.stat(directory)
        self.mode = mode
        self.parts: list[tuple[bytes, int]] = []
        # Made there, it gets the group and the ACL that a named file would.
        self.descriptor = os.open(directory, os.O_TMPFILE | os.O_WRONLY, mode)

    def add(self, payload: Payload) -> None:
        """Those of its parts that follow the ones held."""
        pieces = payload.pieces(sum(size for _, size in self.parts))
        for piece, part in zip(pieces, payload.parts[len(self.parts) :]):
            if len(piece) != part[1]:
                raise stats.failure(errno.EIO)
            write_all(self.descriptor, piece)
            self.parts.append(part)


_held: list[_Assembly] = []  # At most one.


def assemble(request: Head) -> Head:
    """Adds the parts from `start` on. It does nothing if another script has the earlier ones."""
    payload, start = Payload(memoryview(b""), staging.of(request), request["parts"]), request["start"]
    try:
        if start == 0 and not _held:
            staging.ensure(request["staging"].encode("latin-1"))
            path = request["path"].encode("latin-1")
            contents.require_room(path, _SPARE_ROOM * request["size"])
            _held.append(_Assembly(os.path.dirname(path), request["mode"]))
        if not (_held and _held[0].parts == payload.parts[:start]):
            return {"added": False}
        _held[0].add(payload)
    except OSError:
        _drop()
        raise
    return {"added": True}


def drop_if_abandoned() -> None:
    """Its write has been given up, or made by another script."""
    if _held and not os.path.lexists(_held[0].parts[0][0]):
        _drop()


def complete(path: bytes, step: Step, payload: Payload, mode: int) -> bool:
    """Give the file its last parts and its name. If not, for whatever reason, nothing has been made."""
    if not (_held and _held[0].parts == payload.parts[: len(_held[0].parts)]):
        return False
    held = _held[0]
    try:
        # The last part dates the file.
        is_begun = len(held.parts) < len(payload.parts) and step.extents == [[0, step.size]] and held.mode == mode
        if not is_begun or not os.path.samestat(held.directory, os.stat(os.path.dirname(path))):
            return False
        held.add(payload)
        # Only with a directory's descriptor does Python make the call that follows links.
        with contents.closing(os.open("/proc/self/fd", os.O_RDONLY)) as descriptors:
            os.link(str(held.descriptor), path, src_dir_fd=descriptors)
    except OSError:
        return False
    finally:
        _drop()
    with suppress(OSError):  # Programs that watch for new files wait for their writer to close them by name.
        os.close(contents.open_to_write(path, 0))
    return True


def _drop() -> None:
    if _held:
        os.close(_held.pop().descriptor)
