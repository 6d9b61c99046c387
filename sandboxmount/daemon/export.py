"""Saves unsent changes as ordinary files.

    DESTINATION/changes.json    every change in order, and where each write's bytes went
    DESTINATION/files/PATH      the bytes, under the name that later renames gave the file

Only a file's complete and last contents get its plain name. The destination starts empty and only
directories and new regular files are made in it, so nothing can lead outside it or be overwritten.
"""

import json
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sandboxmount import vfs
from sandboxmount.daemon.errors import ExitCode, Failure
from sandboxmount.remote import paths
from sandboxmount.remote.changes import RENAME_EXCHANGE, Change, Op

_COPY_BYTES = 1 << 20


def kind_of(change: Change) -> str:
    if change.op is Op.WRITE and not change.is_whole:
        return "append" if change.append else "patch"
    return str(change.op)


def describe(record: vfs.JournalRow) -> dict[str, Any]:
    change = record.change
    other = change.destination or change.target
    return {
        "number": record.number,
        "change": kind_of(change),
        "path": os.fsdecode(change.path),
        "to": other and os.fsdecode(other),
        "bytes": change.length,
        "made_at": datetime.fromtimestamp(record.made_at, UTC).isoformat(timespec="seconds"),
        "parked": record.parked,
    }


def export(records: Sequence[vfs.JournalRow], numbers: set[int], destination: Path) -> list[dict[str, Any]]:
    """Save the numbered ones among a journal's records, and return what changes.json says of them."""
    _make_empty(destination)
    names, latest = _follow(records)
    manifest = []
    for record in (record for record in records if record.number in numbers):
        change, entry = record.change, describe(record)
        entry |= {name: getattr(change, name) for name in ("mode", "uid", "gid", "mtime_ns")}
        if change.op is Op.WRITE:
            name = names[record.number]
            if not (change.is_whole and record.number in latest):
                name += f".{record.number}.{'earlier' if change.is_whole else kind_of(change)}".encode()
            if kind_of(change) == "patch":
                entry |= {"keep": change.keep, "ranges": change.extents, "size": change.size}
            entry["file"] = _save(record, name, destination)
        manifest.append(entry)
    with (destination / "changes.json").open("x") as file:
        json.dump(manifest, file, indent=2)
    return manifest


def _make_empty(destination: Path) -> None:
    try:
        destination.mkdir(mode=0o700, parents=True, exist_ok=True)
    except FileExistsError:
        raise Failure(f"{destination} is not a directory", ExitCode.USAGE) from None
    if any(destination.iterdir()):
        raise Failure(f"{destination} is not empty: name a new directory", ExitCode.USAGE)


def _follow(records: Sequence[vfs.JournalRow]) -> tuple[dict[int, bytes], set[int]]:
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

    for record in records:
        change = record.change
        if change.op is Op.WRITE:
            place(change.path, [record.number])
        elif change.op is Op.UNLINK:
            writes.pop(change.path, None)
        elif change.op is Op.RENAME and change.destination is not None:
            moved, displaced = lift(change.path, change.destination), lift(change.destination, change.path)
            for path, numbers in (moved | displaced if change.flags & RENAME_EXCHANGE else moved).items():
                place(path, numbers)
    return names, {numbers[-1] for numbers in writes.values()}


def _save(record: vfs.JournalRow, name: bytes, destination: Path) -> str | None:
    """Return the new file's path in the destination, or None if a mount has delivered the change meanwhile."""
    change = record.change
    try:
        spool = open(record.spool or os.devnull, "rb")  # noqa: SIM115
    except FileNotFoundError:
        return None
    with spool:
        relative, descriptor = _create(record, name, destination)
        with open(descriptor, "wb") as file:
            for start, end in change.extents:
                spool.seek(start)
                if not change.append:
                    file.seek(start)
                while spool.tell() < end:
                    if not (data := spool.read(min(end - spool.tell(), _COPY_BYTES))):
                        raise Failure(f"the journal's copy of change {record.number} is cut short: {record.spool}")
                    file.write(data)
            if not change.append:
                file.truncate(change.size)
            file.flush()
            os.fsync(descriptor)  # The user's next step is to discard the only other copy.
    return str(relative)


def _create(record: vfs.JournalRow, name: bytes, destination: Path) -> tuple[Path, int]:
    flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 | (record.change.mode or 0o644) & 0o755
    parts = name.split(b"/")[1:]
    if name.startswith(b"/") and all(map(paths.is_name, parts)):
        relative = Path("files", *map(os.fsdecode, parts))
        try:
            (destination / relative).parent.mkdir(parents=True, exist_ok=True)
            return relative, os.open(destination / relative, flags, mode)
        except OSError:
            pass  # The name is taken or too long. Any other trouble will come again below.
    relative = Path(f"{record.number}.{kind_of(record.change)}")
    return relative, os.open(destination / relative, flags, mode)
