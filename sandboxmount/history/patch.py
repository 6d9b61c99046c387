"""Differences, as git writes them and `git apply` takes them."""

import base64
import difflib
import hashlib
import os
import re
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sandboxmount.history import HistoryError
from sandboxmount.history.records import LINK, Version

_NEEDS_QUOTING = re.compile(rb'[\x00-\x1f"\\\x7f-\xff]')
_MOST_PAIRS = 500**2  # Of lines. difflib can take time for each, and starting diff takes longer than fewer do.
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"  # For the length of a line in a binary patch.


class Side(NamedTuple):
    """One side of a difference. A file that does not exist there has no mode."""

    mode: int = 0
    data: bytes = b""

    @classmethod
    def of(cls, version: Version, data: bytes) -> "Side":
        return cls(0o120000 if version.kind == LINK else 0o100755 if version.mode & 0o100 else 0o100644, data)

    @property
    def is_binary(self) -> bool:
        return b"\0" in self.data[:8000]

    @property
    def blob_id(self) -> bytes:
        blob = b"blob %d\0%s" % (len(self.data), self.data)
        return hashlib.sha1(blob, usedforsecurity=False).hexdigest().encode() if self.mode else b"0" * 40


def lines_of(data: bytes) -> list[bytes]:
    return _LINE.findall(data)


def count_lines(old: Side, new: Side) -> tuple[int, int] | None:
    """Those added and removed. None for a binary file."""
    if old.is_binary or new.is_binary:
        return None
    if new.data.startswith(old.data) and old.data[-1:] in b"\n":
        return len(lines_of(new.data[len(old.data) :])), 0
    signs = [line[:1] for line in _hunks(old, new)]
    return signs.count(b"+"), signs.count(b"-")


def patch(path: bytes, old: Side, new: Side, *, has_binary_data: bool) -> Iterator[bytes]:
    """Its lines."""
    if old.mode and new.mode and (old.mode ^ new.mode) & 0o170000:
        yield from patch(path, old, Side(), has_binary_data=has_binary_data)
        old = Side()
    before, after = _quoted(b"a/" + path), _quoted(b"b/" + path)
    yield b"diff --git %s %s\n" % (before, after)
    if not (old.mode and new.mode):
        yield b"%s file mode %o\n" % (b"new" if new.mode else b"deleted", old.mode or new.mode)
    elif old.mode != new.mode:
        yield from (b"old mode %o\n" % old.mode, b"new mode %o\n" % new.mode)
    if old.data == new.data:
        return
    is_binary = old.is_binary or new.is_binary
    length = 40 if is_binary and has_binary_data else 7
    mode = b" %o" % old.mode if old.mode == new.mode else b""
    yield b"index %s..%s%s\n" % (old.blob_id[:length], new.blob_id[:length], mode)
    before, after = before if old.mode else b"/dev/null", after if new.mode else b"/dev/null"
    if not is_binary:
        yield from (
            b"%s %s%s\n" % (sign, name, b"\t" * (b" " in name)) for sign, name in ((b"---", before), (b"+++", after))
        )
        yield from _hunks(old, new)
    elif has_binary_data:
        yield from (b"GIT binary patch\n", *_literal(new.data), *_literal(old.data))
    else:
        yield b"Binary files %s and %s differ\n" % (before, after)


def run_diffutils(command: list[str], files: dict[str, bytes]) -> tuple[bytes, bool]:
    """Its output, and whether it found differences or clashes."""
    with tempfile.TemporaryDirectory() as directory:
        for name, data in files.items():
            Path(directory, name).write_bytes(data)
        env = {"PATH": os.pathsep.join(os.get_exec_path()), "LC_ALL": "C"}
        done = subprocess.run([*command, "--text"], cwd=directory, env=env, capture_output=True, check=False)
    if done.returncode not in (0, 1):
        raise HistoryError(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout, done.returncode == 1


def _hunks(old: Side, new: Side) -> Iterator[bytes]:
    before, after = lines_of(old.data), lines_of(new.data)
    if len(before) * len(after) > _MOST_PAIRS:
        lines = lines_of(run_diffutils(["diff", "-u", "old", "new"], {"old": old.data, "new": new.data})[0])
    else:
        lines = list(difflib.diff_bytes(difflib.unified_diff, before, after))
    for line in lines[2:]:
        yield from [line] if line.endswith(b"\n") else [line + b"\n", b"\\ No newline at end of file\n"]


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data)
    for start in range(0, len(packed), len(_LETTERS)):
        piece = packed[start : start + len(_LETTERS)]
        yield b"%c%s\n" % (_LETTERS[len(piece) - 1], base64.b85encode(piece, pad=True))
    yield b"\n"


def _quoted(name: bytes) -> bytes:
    escaped = _NEEDS_QUOTING.sub(lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name else b'"%s"' % escaped
