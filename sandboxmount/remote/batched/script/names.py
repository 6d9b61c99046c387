"""Every change but a write."""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_ISDIR, S_ISFIFO, S_ISSOCK

from . import attributes, contents, excludes, plans, renames, stats
from .step import Effect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Head
    from .receipts import Receipt
    from .step import Step
    from .versions import Versions

_CREATING_OPS = ("mkdir", "mknod", "symlink")
_REMOVING_OPS = ("unlink", "rmdir")


def perform(step: Step, receipt: Receipt, versions: Versions) -> Effect:
    source = stats.look(step.path)
    destination = stats.look(step.destination) if step.destination else None
    if receipt.mark is not None and _resume(step, receipt.mark, source, destination):
        return _effect(step, receipt.mark["based"] and _is_unedited(step, receipt.mark))
    facts = plans.observe(step, step.path, source, step.base, versions)
    facts |= {"to_" + fact for fact in plans.observe(step, step.destination, destination, step.replaces, versions)}
    steps = plans.choose(step, facts)
    if "nothing" in steps:
        return _effect(step, False)
    if "keep" in steps:
        plans.keep(step, destination if step.destination else source)
    if "inherit" in steps and "file" in facts:
        attributes.inherit_acl(step, step.destination if "to_file" in facts else step.moved_to, versions)
    applied_on_base = step.op in _CREATING_OPS or "based" in facts
    if step.op == "rename" and source is not None:
        excludes.exclude_if_copy(step.destination)
    mark = {
        "source": _inode(source),
        "destination": _inode(destination),
        "based": applied_on_base,
        "state": _state(source),
    }
    if step.op == "rmdir":
        mark["directory"] = source is not None and S_ISDIR(source.st_mode)
    receipt.try_begin(mark)
    if step.op == "unlink" and source is not None and _has_other_links(source):
        versions.note_ours(source)
    if step.op == "rename" and destination is not None:
        is_exchange = step.flags & renames.EXCHANGE
        if is_exchange or _has_other_links(destination):
            versions.note_ours(destination)
    if step.op != "rename":
        _act(step)
    elif not renames.rename(step.path, step.destination, step.flags):
        receipt.try_begin({**mark, "copying": True})
        renames.move_by_copying(step.path, step.destination)
    return _effect(step, applied_on_base)


def _act(step: Step) -> None:
    if step.op == "mkdir":
        os.mkdir(step.path, step.mode_or(0o755))
    elif step.op == "mknod":
        kind = S_IFMT(step.mode or 0)
        if not (S_ISFIFO(kind) or S_ISSOCK(kind)):
            raise stats.failure(errno.EPERM)
        os.mknod(step.path, kind | step.mode_or(0))
    elif step.op == "symlink":
        os.symlink(step.target, step.path)
    elif step.op == "link":
        os.link(step.path, step.destination, follow_symlinks=False)
    elif step.op == "copy":
        _copy(step.path, step.destination)
    elif step.op == "unlink":
        os.unlink(step.path)
    elif step.op == "rmdir":
        os.rmdir(step.path)
    else:
        os.lstat(step.path)  # Setting nothing on a missing file is an error too.
        attributes.set_all(step.path, step)


def _copy(source: bytes, destination: bytes) -> None:
    with suppress(FileNotFoundError):
        os.unlink(destination)  # A killed delivery may have begun it.
    try:
        os.link(source, destination, follow_symlinks=False)
    except OSError:
        contents.duplicate(source, destination)


def _effect(step: Step, applied_on_base: bool) -> Effect:
    path = None if step.op in _REMOVING_OPS else step.destination or step.path
    applied_on_base = applied_on_base and step.op != "copy"  # A copy is no new version of the file.
    return Effect(path, applied_on_base=applied_on_base, changed_directory=step.op != "setattr")


def _resume(step: Step, before: Head, source: os.stat_result | None, destination: os.stat_result | None) -> bool:
    """Finish what a killed delivery had begun. False if it left no trace, so that the change starts afresh."""
    if source is not None and _inode(source) == before["source"]:
        size, mtime = before["state"]
        # These two take several calls, the first of which already spoils their own preconditions.
        if step.op == "setattr" and source.st_size == size and source.st_mtime_ns in (mtime, step.mtime_ns):
            _act(step)
            return True
        if before.get("copying") and (destination is None or renames.is_start_of(step.destination, step.path)):
            renames.move_by_copying(step.path, step.destination)
            return True
    return _is_visible(step, before, source, destination)


def _is_visible(step: Step, before: Head, source: os.stat_result | None, destination: os.stat_result | None) -> bool:
    """Whether a delivery that was killed had already acted."""
    if step.op in _CREATING_OPS:
        kind = {"mkdir": S_IFDIR, "symlink": S_IFLNK, "mknod": S_IFMT(step.mode or 0)}[step.op]
        is_made = before["source"] is None and source is not None and S_IFMT(source.st_mode) == kind
        return is_made and (kind != S_IFLNK or os.readlink(step.path) == step.target)
    if before["source"] is None:
        return False
    if step.op == "unlink" and _state(source) != before["state"]:
        return True  # A new file of that name is often given the old one's inode.
    if before.get("directory") and source is not None and not S_ISDIR(source.st_mode):
        return True
    has_arrived: bool = _inode(destination) == before["source"] != before["destination"]
    if step.op in ("link", "copy"):
        return has_arrived
    return step.op != "setattr" and (has_arrived or _inode(source) != before["source"])


def _is_unedited(step: Step, before: Head) -> bool:
    """Whether a linked or renamed file is still as the killed delivery saw it.

    If not, the client must not take it for its own version, or its next write would replace someone else's work.
    """
    if not step.destination:
        return True
    info = stats.look(step.destination)
    return info is not None and (S_ISDIR(info.st_mode) or _state(info) == before["state"])


def _inode(info: os.stat_result | None) -> int | None:
    return None if info is None else info.st_ino


def _state(info: os.stat_result | None) -> list[int] | None:
    return None if info is None else [info.st_size, info.st_mtime_ns]


def _has_other_links(info: os.stat_result) -> bool:
    return info.st_nlink > 1 and not S_ISDIR(info.st_mode)
