"""What a killed write left behind. The retry may come days later, when the file holds someone else's work."""

from __future__ import annotations

import os
from contextlib import suppress
from stat import S_IMODE, S_ISREG, S_IWUSR

from . import contents
from .reading import open_regular, read_range

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Head
    from .payload import Payload
    from .step import Step


def note(info: os.stat_result) -> Head:
    """For the mark of a write to an existing file."""
    return {"inode": info.st_ino, "size": info.st_size, "mtime": info.st_mtime_ns, "mode": S_IMODE(info.st_mode)}


def restore_mode(path: bytes, mark: Head) -> None:
    """Take back the write permission that `contents.open_to_write` lends."""
    mode = mark.get("mode", S_IWUSR)
    with suppress(OSError):
        info = os.lstat(path)
        if not mode & S_IWUSR and S_ISREG(info.st_mode) and S_IMODE(info.st_mode) == mode | S_IWUSR:
            os.chmod(path, mode)


def is_ours(step: Step, payload: Payload, mark: Head, info: os.stat_result) -> bool:
    """Whether the file is in a state that the killed write could have left it in."""
    if not S_ISREG(info.st_mode):
        return False
    if mark["plan"] == "overwrite":
        if info.st_ino != mark["inode"]:
            return False
        if (info.st_size, info.st_mtime_ns) == (mark["size"], mark["mtime"]):
            return True
        if step.keep != 0:
            # The old bytes are gone, so only the length can be checked.
            kept = mark["size"] if step.keep is None else min(step.keep, mark["size"])
            return bool(info.st_size == step.size or kept <= info.st_size <= max(kept, step.size))
    return info.st_size <= step.size and _holds_start(step, payload, info.st_size)


def _holds_start(step: Step, payload: Payload, size: int) -> bool:
    try:
        descriptor = open_regular(step.path, os.O_RDONLY)
    except PermissionError:
        return True  # Write-only, so there is no telling.
    with contents.closing(descriptor):
        for offset, piece in payload.placed(step.extents):
            if offset >= size:
                break
            if read_range(descriptor, offset, len(piece)) != piece[: size - offset]:
                return False
    return True
