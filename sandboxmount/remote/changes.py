"""What can be changed in a sandbox, and what came of it."""

import hashlib
import os
import secrets
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from sandboxmount.remote import paths
from sandboxmount.remote.model import Stat, Version

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2


class Op(StrEnum):
    WRITE = "write"
    MKDIR = "mkdir"
    MKNOD = "mknod"
    SYMLINK = "symlink"
    LINK = "link"
    RENAME = "rename"
    UNLINK = "unlink"
    RMDIR = "rmdir"
    SETATTR = "setattr"
    COPY = "copy"  # Of a regular file, as a hard link where that can be. It is never journalled.


def new_change_id() -> str:
    return secrets.token_hex(10)


def derived_id(source: str) -> str:
    """For a step that a change leads to. A retry derives the same id, and so finds the receipt."""
    return hashlib.sha256(source.encode()).hexdigest()[:20]


def new_conflict_name(name: bytes) -> bytes:
    return _name_of_copy(name, "conflict")


def new_replaced_name(name: bytes) -> bytes:
    return _name_of_copy(name, "replaced")


def _name_of_copy(name: bytes, kind: str) -> bytes:
    suffix = datetime.now(UTC).strftime(f".{kind}-%Y%m%dT%H%M%S.%fZ").encode()
    return name[: paths.NAME_MAX - len(suffix)] + suffix


class Save(NamedTuple):
    """Marks a write, rename or unlink as part of a save by a program that had read the file.

    If the file that it destroys is not the version that the program read, the sandbox first copies it to
    `replaced_name`. A version that was made before the call is then no conflict. A later one still is.
    """

    called_at_ns: int  # On the sandbox's clock, and never too early.
    replaced_name: bytes | None = None  # None if the program only moves the file.
    is_unseen: bool = False  # Even the version that we expect there is not the one that the program read.
    moved_to: bytes | None = None  # The path to which the program has moved the file that had this name.


class Expected(NamedTuple):
    """What git's files meant when it made a change with no link. The outbox checks this, and the sandbox does not."""

    meaning: str  # Of the file that git had locked.
    directory: bytes  # The git directory of the worktree that it ran in.
    checkout: str  # The meaning of HEAD, its branch and the index there. Empty unless the file was one of those.
    has_index_lock: bool = False  # Git had taken that one in the sandbox, before the link went.


class HeldLock(NamedTuple):
    """The lock under which a change was made. The sandbox refuses the change if someone else may have that by now."""

    path: bytes  # Of the locked file.
    is_flock: bool
    fence: str  # Names the lock in the sandbox, for as long as it is held there.
    may_take_again: bool = False  # If it is not, the sandbox takes it for this change, provided that it is free.
    covers_bytes: bool = False  # It is a lock on the written range, so the rest of the file may have changed.


@dataclass(frozen=True, slots=True)
class Change:
    """One step that the sandbox takes once or not at all. docs/internals/journal.md describes each field as stored."""

    op: Op
    path: bytes
    id: str = field(default_factory=new_change_id)
    destination: bytes | None = None  # The new name made by a rename, link or copy.
    target: bytes | None = None
    flags: int = 0

    # The version of the file that this was made against. A file that does not exist yet has a made-up one.
    base: Version | None = None
    replaces: Version | None = None  # Likewise, of the file at a rename's destination, or of a log's database.
    base_is_required: bool = False  # The versions above are preconditions.
    # Its number in the sandbox, if the path may not be the hard link that the program named. No other file will do.
    linked_inode: int = 0
    digest: str | None = None  # MD5 of what the file that this destroys should hold. For a rename, the replaced one.

    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    atime_ns: int | None = None
    mtime_ns: int | None = None
    is_dated_on_arrival: bool = False  # The sandbox's clock gives the mtime, and `mtime_ns` is only what we show.

    # A write cuts the file to `keep` bytes, puts `extents` in place, and then sets its length to `size`.
    # An append adds the extents' bytes at whatever the end of the file is.
    create: bool = False
    exclusive: bool = False
    append: bool = False
    keep: int | None = None
    extents: tuple[tuple[int, int], ...] = ()
    size: int = 0

    conflict_name: bytes | None = None  # Where a write or a renamed file goes if the sandbox has changed its place.
    save: Save | None = None
    expects: Expected | None = None
    lock: HeldLock | None = None
    is_optional: bool = False  # If a precondition fails, the change is dropped and not parked.

    @property
    def paths(self) -> tuple[bytes, ...]:
        return (self.path,) if self.destination is None else (self.path, self.destination)

    @property
    def conflict_path(self) -> bytes | None:
        return self.conflict_name and paths.join(paths.parent(self.paths[-1]), self.conflict_name)

    @property
    def replaced_path(self) -> bytes | None:
        name = self.save.replaced_name if self.save else None
        return name and paths.join(paths.parent(self.paths[-1]), name)

    @property
    def length(self) -> int:
        """How many bytes travel with it."""
        return sum(end - start for start, end in self.extents)

    @property
    def amends_our_write(self) -> bool:
        """Whether this only dates our own write or repeats its mode, and so must leave anyone else's alone."""
        return self.op is Op.SETATTR and self.is_optional

    @property
    def takes_lock(self) -> bool:
        """Whether it was made under a lock that the sandbox never held."""
        return self.lock is not None and not self.lock.fence

    @property
    def is_whole(self) -> bool:
        """Whether this write leaves nothing of the file's earlier contents."""
        return self.op is Op.WRITE and not self.append and (self.create or self.keep == 0 or self.length == self.size)

    def to_conflict_name(self) -> "Change":
        """This rename or append, with its conflict copy as the file that it makes."""
        assert self.conflict_path
        beside = replace(self, id=derived_id(self.id), replaces=None, digest=None, conflict_name=None)
        if self.op is Op.RENAME:
            return replace(beside, destination=self.conflict_path)
        return replace(beside, path=self.conflict_path, linked_inode=0)


@dataclass(frozen=True, slots=True)
class Outcome:
    error: int = 0  # An errno.
    stat: Stat | None = None  # The file afterwards, if it still has a name.
    applied_on_base: bool = False  # The file was at the change's base, so `stat` is that version plus the change.
    conflict: bool = False  # The bytes went to the conflict name instead.
    kept_replaced: bool = False  # What it destroyed is at the change's `replaced_path`.
    directories: tuple[tuple[bytes, Stat], ...] = ()  # The parents afterwards.
    linked_inode: int = 0  # After a link, the file's number, if stats do not give it.
    reached_sandbox: bool = True  # If not, the error is our own, and an earlier attempt's receipt still counts.


class Payload(NamedTuple):
    """A write's bytes: the given ranges of a local file, end to end."""

    file: Path
    extents: tuple[tuple[int, int], ...]

    def read(self, offset: int, length: int) -> bytes:
        pieces = []
        with self.file.open("rb", buffering=0) as source:
            for start, end in self.extents:
                count = min(end - start - offset, length)
                if count > 0:
                    pieces.append(os.pread(source.fileno(), count, start + offset))
                    length -= count
                offset = max(0, offset - (end - start))
        return b"".join(pieces)
