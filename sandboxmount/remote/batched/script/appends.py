"""Adding to the end of a file that others may be adding to, exactly once."""

from __future__ import annotations

import os
from contextlib import suppress
from stat import S_IWUSR

from . import attributes, contents, interrupted
from .reading import open_regular, read_range
from .step import Effect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Head
    from .payload import Payload
    from .receipts import Receipt
    from .step import Step

_DEFAULT_MODE = 0o644
_SEARCHED = 16 << 20  # How much others may have added between a mark and its write.
_PAGE = 4096
_BY_CHANCE = 256  # The lines of a log begin alike. To repeat fewer bytes than this is better than to lose them.


def append(step: Step, payload: Payload, receipt: Receipt, info: os.stat_result | None, *, is_at_base: bool) -> Effect:
    mark = receipt.mark
    if mark is None:
        done = 0
        applied_on_base = step.create if info is None else not step.create and is_at_base
        mark = {"made": info is None, "based": applied_on_base}
        mark.update({"mode": step.mode_or(_DEFAULT_MODE)} if info is None else interrupted.note(info))
    else:
        done = mark["done"] + _landed(step.path, mark, payload)
        mark = {**mark, "based": False}  # Others have had time to write.
    contents.require_room(step.path, step.length - done, payload)
    if info is None or not info.st_mode & S_IWUSR:  # Opening it will change something.
        receipt.begin({**mark, "done": done, "at": info.st_size if info else 0})
    with contents.closing(_open(step)) as descriptor:
        start = os.fstat(descriptor).st_size
        written = 0
        try:
            for piece in payload.pieces(done):
                receipt.begin({**mark, "done": done + written, "at": os.fstat(descriptor).st_size})
                rest = piece
                while rest:
                    count = os.write(descriptor, rest)
                    written += count
                    rest = rest[count:]
        except OSError:
            _take_back(descriptor, start, written)
            raise
        is_alone = start == (info.st_size if info else 0) and os.fstat(descriptor).st_size == start + written
    if mark["made"] or not step.create:
        attributes.set_what_is_allowed(step.path, step)
    return Effect(step.path, applied_on_base=mark["based"] and is_alone, changed_directory=mark["made"])


def _open(step: Step) -> int:
    try:
        return contents.open_to_write(step.path, os.O_APPEND | os.O_CREAT, step.mode_or(_DEFAULT_MODE))
    except FileExistsError:  # Another appender has just made it.
        return contents.open_to_write(step.path, os.O_APPEND)


def _landed(path: bytes, mark: Head, payload: Payload) -> int:
    """How much of the piece that a killed delivery was about to write is in the file."""
    piece = bytes(next(payload.pieces(mark["done"]), b""))
    try:
        with contents.closing(open_regular(path, os.O_RDONLY)) as descriptor:
            tail = read_range(descriptor, mark["at"], len(piece) + _SEARCHED)
    except FileNotFoundError:
        return 0
    if piece in tail:
        return len(piece)
    if piece.startswith(tail):
        return len(tail)
    # Someone has appended since, and their first bytes may happen to be our next. Linux cuts a write at a page's end.
    common = next(index for index, (ours, found) in enumerate(zip(piece, tail)) if ours != found)
    past_page = (mark["at"] + common) % _PAGE
    return max(0, common - past_page) if past_page < _BY_CHANCE else common if common >= _BY_CHANCE else 0


def _take_back(descriptor: int, start: int, written: int) -> None:
    """Remove what a failed append left, unless others have added to the file too."""
    with suppress(OSError):
        if written and os.fstat(descriptor).st_size == start + written:
            os.ftruncate(descriptor, start)
