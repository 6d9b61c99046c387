"""Saves unsent changes as ordinary files.

    DESTINATION/changes.json    every change in order, and where each write's bytes went
    DESTINATION/files/PATH      the bytes, under the name that later renames gave the file
    DESTINATION/*.damaged       bytes that belong, or may belong, to a row that cannot be read

Only a file's complete and last contents get its plain name. The destination starts empty and only
directories and new regular files are made in it, so nothing can lead outside it or be overwritten.
"""

import errno
import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from sandboxmount.remote import RENAME_EXCHANGE, Change, Op, paths
from sandboxmount.vfs.git_files import UNTRUSTED, could_be_head
from sandboxmount.vfs.outbox.journal import JournalContents, JournalError
from sandboxmount.vfs.outbox.rows import DamagedRow, JournalRow
from sandboxmount.vfs.outbox.spool import is_open_spool_intact

Entry = dict[str, Any]
"""One change, as `unsent list --json` and changes.json show it."""

_COPY_BYTES = 1 << 20


def describe_changes(journal: JournalContents) -> list[Entry]:
    return [_describe(row) for row in _in_order(journal)]


def export_changes(journal: JournalContents, numbers: Collection[int], destination: Path) -> list[Entry]:
    """Save the numbered changes, and return what changes.json says of them.

    Raises JournalError if the destination is in use, and OSError if it cannot be written.
    """
    _make_empty(destination)
    names, latest = _follow(journal.rows)
    # A damaged row may have been a later write to the same file.
    last_damaged = {row.file: row.number for row in journal.damaged if row.file}
    latest -= {row.number for row in journal.rows if row.number < last_damaged.get(row.file, row.number)}
    manifest, chosen = [], set(numbers)
    for row in (row for row in _in_order(journal) if row.number in chosen):
        entry = _describe(row)
        if isinstance(row, DamagedRow):
            entry |= {"damaged": True, "file": _save_raw(row.spool, f"{row.number}.damaged", destination)}
        else:
            entry |= _attributes(row.change)
            if row.change.op is Op.WRITE:
                entry |= _save_write(row, names[row.number], row.number in latest, destination)
        manifest.append(entry)
    if without_bytes := [entry for entry in manifest if entry.get("damaged") and not entry["file"]]:
        saved = [_save_raw(path, f"unclaimed-{path.name}.damaged", destination) for path in journal.unclaimed_spools]
        for entry in without_bytes:
            entry["candidates"] = list(filter(None, saved))
    with (destination / "changes.json").open("x") as file:
        json.dump(manifest, file, indent=2)
    return manifest


def _in_order(journal: JournalContents) -> list[JournalRow | DamagedRow]:
    rows: list[JournalRow | DamagedRow] = [*journal.rows, *journal.damaged]
    return sorted(rows, key=lambda row: row.number)


def _kind_of(change: Change) -> str:
    if change.op is Op.WRITE and not change.is_whole:
        return "append" if change.append else "patch"
    return str(change.op)


def _describe(row: JournalRow | DamagedRow) -> Entry:
    if isinstance(row, DamagedRow):
        unknown = {"path": None, "to": None, "bytes": 0, "made_at": None}
        return {"number": row.number, "change": "damaged", **unknown, "parked": row.reason}
    change = row.change
    other = change.destination or change.target
    return {
        "number": row.number,
        "change": _kind_of(change),
        "path": os.fsdecode(change.path),
        "to": os.fsdecode(other) if other else None,
        "bytes": change.length,
        "made_at": datetime.fromtimestamp(row.made_at, UTC).isoformat(timespec="seconds"),
        "parked": row.parked,
    }


def _attributes(change: Change) -> Entry:
    entry: Entry = {"mode": change.mode, "uid": change.uid, "gid": change.gid, "mtime_ns": change.mtime_ns}
    if _kind_of(change) == "patch":
        entry |= {"keep": change.keep, "ranges": change.extents, "size": change.size}
    return entry


def _make_empty(destination: Path) -> None:
    try:
        destination.mkdir(mode=0o700, parents=True, exist_ok=True)
    except FileExistsError:
        raise JournalError(f"{destination} is not a directory") from None
    if any(destination.iterdir()):
        raise JournalError(f"{destination} is not empty: name a new directory")


def _follow(rows: Sequence[JournalRow]) -> tuple[dict[int, bytes], set[int]]:
    """The last name of each write's file, and the writes that nothing later altered, replaced or removed."""
    names: dict[int, bytes] = {}
    writes: dict[bytes, list[int]] = {}  # To the file that has this path now.
    directories: set[bytes] = set()  # That hold any of those, so that renaming a file needs no search.

    def place(path: bytes, numbers: list[int]) -> None:
        writes.setdefault(path, []).extend(numbers)
        names.update(dict.fromkeys(numbers, path))
        directories.update(paths.ancestors(path))

    def lift(old: bytes, new: bytes) -> dict[bytes, list[int]]:
        below = [path for path in writes if paths.within(path, old)] if old in directories else [old]
        return {new + path[len(old) :]: writes.pop(path) for path in below if path in writes}

    for row in rows:
        change = row.change
        if change.op is Op.WRITE:
            place(change.path, [row.number])
        elif change.op is Op.UNLINK:
            writes.pop(change.path, None)
        elif change.op is Op.RENAME and change.destination is not None:
            moved, displaced = lift(change.path, change.destination), lift(change.destination, change.path)
            for path, numbers in (moved | displaced if change.flags & RENAME_EXCHANGE else moved).items():
                place(path, numbers)
    return names, {numbers[-1] for numbers in writes.values()}


def _save_write(row: JournalRow, path: bytes, is_latest: bool, destination: Path) -> Entry:
    """Return the entry's `file`, and `damaged` if any of the write's bytes is missing or wrong."""
    change = row.change
    spool = _open_spool(row.spool if change.length else Path(os.devnull))
    if spool is None:
        return {"damaged": True, "file": None}
    with spool:
        # The open file is checked, since a mount may deliver the change and remove the spool's name meanwhile.
        is_damaged = not is_open_spool_intact(spool.fileno(), change.extents, row.checksum)
        kind = "damaged" if is_damaged else _kind_of(change)
        if is_damaged or not (change.is_whole and is_latest):
            path += f".{row.number}.{'earlier' if kind == 'write' else kind}".encode()
        elif could_be_head(path, spool):  # A config that git rewrote here still has the sandbox's settings.
            path += UNTRUSTED
        mode = 0o600 | (change.mode or 0o644) & 0o755
        relative, descriptor = _create(destination, path, mode, fallback=f"{row.number}.{kind}")
        with _completed_or_removed(descriptor, destination / relative) as file:
            _copy(spool, file, change.extents, keep_offsets=not change.append)
            if not (change.append or is_damaged):
                file.truncate(change.size)
    return {"damaged": True, "file": relative} if is_damaged else {"file": relative}


def _save_raw(source: Path | None, name: str, destination: Path) -> str | None:
    """Copy a spool file as it is, holes included. Return `name`, or None if there is no such file."""
    if (spool := _open_spool(source)) is None:
        return None
    with spool, _completed_or_removed(_open_new(destination / name, 0o600), destination / name) as file:
        _copy(spool, file, _data_ranges(spool), keep_offsets=True)
        file.truncate(os.fstat(spool.fileno()).st_size)
    return name


def _open_spool(path: Path | None) -> BinaryIO | None:
    try:
        return path.open("rb", buffering=0) if path else None
    except OSError:
        return None


def _data_ranges(file: BinaryIO) -> Iterator[tuple[int, int]]:
    end = 0
    while True:
        try:
            start = file.seek(end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # Only a hole is left.
                return
            raise
        yield start, (end := file.seek(start, os.SEEK_HOLE))


def _copy(source: BinaryIO, target: BinaryIO, ranges: Iterable[tuple[int, int]], *, keep_offsets: bool) -> None:
    """Copy as much of the ranges as the source has: to the same offsets, or else end to end."""
    for start, end in ranges:
        offset = start
        while data := os.pread(source.fileno(), min(end - offset, _COPY_BYTES), offset):
            if keep_offsets:
                target.seek(offset)
            offset += target.write(data)


def _create(destination: Path, path: bytes, mode: int, *, fallback: str) -> tuple[str, int]:
    """Make the file for a sandbox path. Return its path in the destination, and its descriptor."""
    parts = path.split(b"/")[1:]
    if path.startswith(b"/") and all(map(paths.is_name, parts)):
        relative = Path("files", *map(os.fsdecode, parts))
        try:
            (destination / relative).parent.mkdir(parents=True, exist_ok=True)
            return str(relative), _open_new(destination / relative, mode)
        except OSError:
            pass  # The name is taken or too long. Any other trouble will come again below.
    return fallback, _open_new(destination / fallback, mode)


def _open_new(path: Path, mode: int) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)


@contextmanager
def _completed_or_removed(descriptor: int, path: Path) -> Iterator[BinaryIO]:
    """A failure must not leave part of a file under a name that means it is complete."""
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)  # The user's next step is to discard the only other copy.
    except BaseException:
        path.unlink()
        raise
