"""What a killed write left behind. The retry may come days later, when the file holds someone else's work."""

from __future__ import annotations

import os
from contextlib import suppress
from stat import S_IMODE, S_ISREG, S_IWUSR

from . import contents, stats
from .reading import open_regular, read_range

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Head
    from .payload import Payload
    from .step import Step

# A write that was slower than this is taken for someone else's, which costs a needless conflict copy.
_SLOWEST_START = 5  # Seconds.
_SLOWEST_RATE = 1 << 20  # Bytes a second.


def note(info: os.stat_result) -> Head:
    """What the receipt records about an existing file before a write, so that `is_ours` can recognise it."""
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
            # The old bytes are gone, so only the length and the time can be checked.
            kept = mark["size"] if step.keep is None else min(step.keep, mark["size"])
            has_our_length = info.st_size == step.size or kept <= info.st_size <= max(kept, step.size)
            return has_our_length and _was_modified_during(step, mark, info, step.length)
    return _is_partly_written(step.path, step, payload, mark, info)


def remove_partial_copy(path: bytes, step: Step, payload: Payload, mark: Head) -> None:
    """Remove the conflict copy that the killed write began, unless someone has edited it since."""
    info = stats.look(path)
    if info is None or not S_ISREG(info.st_mode):
        return
    if step.is_whole:
        is_unedited = _is_partly_written(path, step, payload, mark, info)
    else:
        is_unedited = _was_modified_during(step, mark, info, info.st_size)
    if is_unedited:
        os.unlink(path)


def _is_partly_written(path: bytes, step: Step, payload: Payload, mark: Head, info: os.stat_result) -> bool:
    """Whether the file holds only the start of a write that began with it empty."""
    if info.st_size > step.size:
        return False
    try:
        descriptor = open_regular(path, os.O_RDONLY)
    except PermissionError:
        return _was_modified_during(step, mark, info, step.length)
    with contents.closing(descriptor):
        for offset, piece in payload.placed(step.extents):
            if offset >= info.st_size:
                break
            if read_range(descriptor, offset, len(piece)) != piece[: info.st_size - offset]:
                return False
    # The comparison has skipped the write's holes, where someone else's bytes could be.
    return step.length == step.size or _was_modified_during(step, mark, info, step.length)


def _was_modified_during(step: Step, mark: Head, info: os.stat_result, length: int) -> bool:
    """Whether the file has an mtime that the killed write, of `length` bytes, could have given it."""
    if "time" not in mark:
        return False
    latest = mark["time"] + _SLOWEST_START + length / _SLOWEST_RATE
    return bool(info.st_mtime_ns == step.mtime_ns or mark["time"] - 1 <= info.st_mtime <= latest)
