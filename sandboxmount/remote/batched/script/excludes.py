"""Has git ignore our copies, which may hold what an ignored file held. tests/remote/test_excludes.py has the rule."""

from __future__ import annotations

import os
from contextlib import suppress

from . import contents
from .reading import open_regular, read_range

_PATTERNS = (b"*.conflict-2*Z", b"*.replaced-2*Z")
_MOST_BYTES = 1 << 20


def exclude_if_copy(path: bytes) -> None:
    """Call this before the file is made. It never fails."""
    directory, name = os.path.split(path)
    is_copy = name.endswith(b"Z") and (b".conflict-2" in name or b".replaced-2" in name)
    if is_copy and b".git" not in directory.split(b"/"):
        with suppress(OSError, ValueError):
            if common := _common_directory(directory):
                _add_patterns(os.path.join(common, b"info"))


def _common_directory(directory: bytes) -> bytes | None:
    while True:
        git = os.path.join(directory, b".git")
        if os.path.isfile(git):
            git = os.path.join(directory, _first_line(git).partition(b"gitdir: ")[2])
        if os.path.lexists(os.path.join(git, b"HEAD")):
            pointer = os.path.join(git, b"commondir")
            return os.path.join(git, _first_line(pointer)) if os.path.isfile(pointer) else git
        if directory == b"/":
            return None
        directory = os.path.dirname(directory)


def _add_patterns(info: bytes) -> None:
    with suppress(FileExistsError):
        os.mkdir(info, 0o755)
    path = os.path.realpath(os.path.join(info, b"exclude"))
    text = _read(path) if os.path.exists(path) else b""
    if missing := [pattern for pattern in _PATTERNS if pattern not in text.split(b"\n")]:
        with contents.closing(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)) as descriptor:
            os.write(descriptor, b"\n".join([b"", *missing, b""]))  # The last line may have no end.


def _first_line(path: bytes) -> bytes:
    return _read(os.path.realpath(path)).partition(b"\n")[0].rstrip(b"\r")


def _read(path: bytes) -> bytes:
    with contents.closing(open_regular(path, os.O_RDONLY)) as descriptor:
        return read_range(descriptor, 0, _MOST_BYTES)
