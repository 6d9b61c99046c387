"""Turning the script's frames into checked values. Whatever they hold, the only error is BadReply."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sandboxmount.remote import paths
from sandboxmount.remote.batched.script.protocol import STAT
from sandboxmount.remote.batched.worker import Head
from sandboxmount.remote.changes import Change, Outcome
from sandboxmount.remote.errors import BadReply, file_errno
from sandboxmount.remote.model import UNKNOWN_ID, Chunk, Stat, Usage, User
from sandboxmount.remote.transport import Step

_LARGEST_BLOCK = 1 << 30


@contextmanager
def parsing() -> Iterator[None]:
    """Turns the errors that a malformed frame causes into BadReply, so the block need not check its shape."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, struct.error) as error:
        raise BadReply(f"a malformed reply ({type(error).__name__})") from error


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise BadReply(f"the reply has {complaint}")


def number(claimed: Any, most: int) -> int:
    require(type(claimed) is int and 0 <= claimed <= most, "a number out of range")
    return int(claimed)


def greeting(head: Head, owner: str) -> tuple[bytes, User, bytes | None]:
    """The root, the user and the staging directory."""
    with parsing():
        uid, gid, *groups = (number(each, UNKNOWN_ID) for each in head["user"])
        staging = None if head["staging"] is None else _path(head["staging"])
        if staging is not None:
            require(staging.decode().endswith(f"/sandboxmount-{uid}/{owner}"), "a strange staging directory")
        return _path(head["root"]), User(uid, gid, frozenset(groups)), staging


def _path(text: Any) -> bytes:
    path: bytes = text.encode("latin-1")
    is_normal = path == b"/" or (path.startswith(b"/") and all(map(paths.is_name, path[1:].split(b"/"))))
    require(is_normal and len(path) <= paths.PATH_MAX, "a malformed path")
    return path


def _stat(sent: Any) -> Stat:
    *fields, target = sent
    if len(fields) == Stat._fields.index("birth_ns"):  # A receipt that an earlier release left.
        fields.append(0)
    # Packing checks every field's type and range in one call.
    stat = Stat._make((*STAT.unpack(STAT.pack(*fields)), None if target is None else target.encode("latin-1")))
    require(stat.is_plausible and fields[-2] >= 0 and (target is None or stat.is_symlink), "an implausible stat")
    return stat


def stat(head: Head, key: str = "stat") -> Stat:
    with parsing():
        return _stat(head[key])


def usage(head: Head) -> Usage:
    with parsing():
        block_size, *counts = head["usage"]
        require(block_size, "no block size")
        return Usage(number(block_size, _LARGEST_BLOCK), *(number(count, 2**63 - 1) for count in counts))


def chunk(head: Head, data: bytes, path: bytes, offset: int, length: int) -> Chunk:
    found = stat(head)
    require(found.is_file, "bytes of what is not a file")
    if paths.is_pseudo(path):
        require(len(data) <= length, "more bytes than were asked for")
    else:
        require(len(data) == max(0, min(length, found.size - offset)), "other bytes than the file's size implies")
    return Chunk(found, data, _verdict(head.get("settled")))


def _verdict(sent: Any) -> bool | None:
    return sent if isinstance(sent, bool) else None


class Pack:
    """Follows the frames of one pack. `asked` has each file's path and the most bytes that it may have."""

    def __init__(self, asked: Sequence[tuple[bytes, int]]) -> None:
        self._asked = asked
        self._next = 0

    def parse(self, head: Head, blob: bytes) -> list[tuple[bytes, Chunk]]:
        files = []
        offset = 0
        with parsing():
            for index, sent, is_settled in head["files"]:
                require(number(index, len(self._asked) - 1) >= self._next, "a file twice, or out of order")
                self._next = index + 1
                path, most = self._asked[index]
                found = _stat(sent)
                require(found.is_file and found.size <= most, "a file unlike the one asked for")
                files.append((path, Chunk(found, blob[offset : offset + found.size], _verdict(is_settled))))
                offset += found.size
        require(offset == len(blob), "other bytes than its files' sizes imply")
        return files


class Outcomes:
    """Gathers the frames that answer one batch."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self.gathered: list[Outcome] = []

    def add(self, head: Head, blob: bytes) -> None:
        with parsing():
            for sent in head["outcomes"]:
                done = len(self.gathered)
                is_due = not done or self._steps[done - 1].is_followed_after(self.gathered[-1])
                require(is_due, "an outcome after a failure")
                self.gathered.append(_outcome(sent, self._steps[done].change))


def _outcome(sent: Any, change: Change) -> Outcome:
    if "error" in sent:
        return Outcome(file_errno(sent["error"]))
    conflict = sent.get("conflict") is True
    require(not conflict or change.conflict_name, "a conflict where none can be")
    parents = {
        paths.parent(path): _stat(parent)
        for path, parent in zip(change.paths, sent.get("parents", ()), strict=False)
        if parent is not None
    }
    return Outcome(
        stat=None if sent["stat"] is None else _stat(sent["stat"]),
        applied_on_base=sent["based"] is True,
        conflict=conflict,
        kept_replaced=sent.get("replaced") is True and change.replaced_path is not None,
        directories=tuple((path, parent) for path, parent in parents.items() if parent.is_directory),
    )
