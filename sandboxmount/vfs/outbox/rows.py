"""A change as the journal's table holds it. docs/internals/journal.md describes the columns."""

import json
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sandboxmount.remote import Change, Op, decode_change, encode_change

COLUMNS = ("number", "change", "file", "replaced_file", "spool", "made_at", "parked", "checksum", "fallbacks")
PLAIN_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)  # Ids and spool names become file names.

_LATEST_TIME = 253402300799  # The end of the year 9999, which is the last that Python can print.
_LARGEST_OFFSET = (1 << 63) - 1


class Fallback(NamedTuple):
    """A write that may have been called safe, and whose replacement is not yet known to be."""

    change: Change
    spool: Path | None
    checksum: int | None
    replaced_after: int  # The number of the last change that was made before the replacement.


@dataclass(frozen=True, slots=True)
class JournalRow:
    number: int  # Gives the order, and names the change to the user.
    change: Change
    file: int = 0  # The same for all changes to one file, whatever its names.
    replaced_file: int = 0  # Likewise, for the file at a rename's destination.
    spool: Path | None = None  # Holds a write's extents, each at its offset in the file.
    made_at: float = field(default_factory=time.time)
    parked: str | None = None  # Why it waits for the user.
    checksum: int | None = None  # Of the extents' bytes. None if there are none, or if it dates from before format 3.
    fallbacks: tuple[Fallback, ...] = ()  # Newest first.
    is_damaged: bool = False  # Its bytes failed their check. This is found anew at each opening, and is not stored.

    @property
    def spools(self) -> set[Path]:
        """Its own file, and those of its fallbacks."""
        return {spool for spool in (self.spool, *(fallback.spool for fallback in self.fallbacks)) if spool}


@dataclass(frozen=True, slots=True)
class DamagedRow:
    """A row that cannot be read. It counts as parked, and can be exported or discarded but never sent."""

    number: int
    reason: str
    spool: Path | None = None  # None also if the spool's name is what was damaged.
    file: int = 0  # As in `JournalRow`, or 0 if that was damaged.

    @property
    def spools(self) -> set[Path]:
        return {self.spool} if self.spool else set()


def encode_row(row: JournalRow) -> tuple[object, ...]:
    change, spool = json.dumps(encode_change(row.change)), row.spool and row.spool.name
    # A reason may quote a file name that is not UTF-8, which SQLite would refuse.
    parked = row.parked and row.parked.encode(errors="backslashreplace").decode()
    fallbacks = json.dumps(list(map(_encode_fallback, row.fallbacks))) if row.fallbacks else None
    return row.number, change, row.file, row.replaced_file, spool, row.made_at, parked, row.checksum, fallbacks


def decode_row(directory: Path, columns: tuple[Any, ...]) -> JournalRow | DamagedRow:
    """SQLite lets any column but the number hold a value of any type, so each is checked."""
    lacking = (None,) * (len(COLUMNS) - len(columns))  # An earlier format has fewer.
    number, text, file, replaced_file, name, made_at, parked, checksum, fallbacks_text = columns + lacking
    change, spool = _decode_change(_parse_json(text)), _decode_spool(directory, name)
    fallbacks = () if fallbacks_text is None else _decode_fallbacks(directory, _parse_json(fallbacks_text))
    is_sound = {
        "change": change is not None,
        "file": isinstance(file, int),
        "replaced_file": isinstance(replaced_file, int),
        "spool": spool is not None or (name is None and not (change and change.extents)),
        "made_at": isinstance(made_at, float) and 0 <= made_at <= _LATEST_TIME,
        "parked": parked is None or (isinstance(parked, str) and re.fullmatch("[^\udc80-\udcff]+", parked)),
        "checksum": checksum is None or isinstance(checksum, int),
        "fallbacks": fallbacks is not None,
    }
    if change and all(is_sound.values()):
        return JournalRow(number, change, file, replaced_file, spool, made_at, parked, checksum, fallbacks or ())
    reason = f"its row in the journal is damaged ({', '.join(key for key in is_sound if not is_sound[key])})"
    if change:
        reason += f"; it was: {change.op} {os.fsdecode(change.path)}"
    return DamagedRow(number, reason, spool, file if is_sound["file"] else 0)


def _encode_fallback(fallback: Fallback) -> list[object]:
    change, spool, checksum, replaced_after = fallback
    return [encode_change(change), spool and spool.name, checksum, replaced_after]


def _decode_fallbacks(directory: Path, entries: object) -> tuple[Fallback, ...] | None:
    """None unless all of them can be read."""
    if not isinstance(entries, list):
        return None
    fallbacks = []
    for entry in entries:
        match entry:
            case [fields, name, int() | None as checksum, int(replaced_after)] if change := _decode_change(fields):
                fallbacks.append(Fallback(change, _decode_spool(directory, name), checksum, replaced_after))
            case _:
                return None
    return tuple(fallbacks)


def _decode_spool(directory: Path, name: object) -> Path | None:
    return directory / "spool" / name if isinstance(name, str) and PLAIN_NAME.fullmatch(name) else None


def _parse_json(text: object) -> object:
    """None unless it is JSON."""
    try:
        return json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return None


def _decode_change(fields: object) -> Change | None:
    """None unless it is a change that a mount could have made."""
    try:
        change = decode_change(fields)
    except (ValueError, RecursionError):
        return None
    is_possible = (
        PLAIN_NAME.fullmatch(change.id)
        and all(path.startswith(b"/") and b"\0" not in path for path in change.paths)
        and (change.destination is not None) == (change.op in (Op.RENAME, Op.LINK))
        and (change.target is not None) == (change.op is Op.SYMLINK)
        and change.op is not Op.COPY
        and all(0 <= start <= end <= _LARGEST_OFFSET for start, end in change.extents)
        and all(0 <= offset <= _LARGEST_OFFSET for offset in (change.size, change.keep or 0))
    )
    return change if is_possible else None
