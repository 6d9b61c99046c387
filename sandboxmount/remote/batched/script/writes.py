"""Deciding where a write's bytes go, and putting them there."""

from __future__ import annotations

import errno
import os
from contextlib import contextmanager, suppress
from stat import S_ISREG

from . import appends, attributes, contents, excludes, interrupted, saves, stats
from .reading import open_regular, require_regular
from .step import Effect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from .payload import Payload
    from .receipts import Receipt
    from .step import Step
    from .versions import Versions

_DEFAULT_MODE = 0o644


def write(step: Step, payload: Payload, receipt: Receipt, versions: Versions) -> Effect:
    mark = receipt.mark
    if mark is not None:
        interrupted.restore_mode(step.path, mark)
    theirs = stats.look(step.path)
    must_be_new = step.create and step.exclusive and not step.conflict_name
    if step.append:
        if not must_be_new:
            return appends.append(step, payload, receipt, versions)
        # Only O_EXCL can decide this one, and in a new file the end is the start.
        step.append, step.is_whole, step.keep = False, True, None
        step.extents, step.size = [[0, step.length]], step.length
    if mark is not None and mark["plan"] == "conflict":
        interrupted.remove_partial_copy(_conflict_path(step), step, payload, mark)
        return _save_conflict_copy(step, payload, receipt, theirs)
    if theirs is None:
        return _create(step, payload, receipt, versions)
    if mark is not None and interrupted.is_ours(step, payload, mark, theirs):
        return _overwrite(
            step, payload, theirs, applied_on_base=mark["based"], changed_directory=mark["plan"] == "create"
        )
    if must_be_new:
        raise stats.failure(errno.EEXIST)
    if step.create and not step.size and not step.exclusive:
        return Effect(step.path, applied_on_base=False, changed_directory=False)
    is_at_base = S_ISREG(theirs.st_mode) and versions.is_at(theirs, step.base)
    # After a kill, even a write with no precondition must not replace what was written since.
    needs_base = mark is not None or (step.base_is_required and step.base is not None)
    may_replace = mark is None and step.is_whole and saves.may_replace(step, theirs)
    if step.create or (needs_base and not (is_at_base or may_replace)):
        return _save_conflict_copy(step, payload, receipt, theirs)
    require_regular(theirs)
    saves.keep_if_unseen(step, theirs, is_expected=is_at_base)
    applied_on_base = is_at_base or step.is_whole
    receipt.try_begin({"plan": "overwrite", "based": applied_on_base, **interrupted.note(theirs)})
    return _overwrite(step, payload, theirs, applied_on_base=applied_on_base, changed_directory=False)


def _create(step: Step, payload: Payload, receipt: Receipt, versions: Versions) -> Effect:
    if not step.is_whole:
        raise stats.failure(errno.ESTALE if step.base_is_required else errno.ENOENT)
    receipt.try_begin({"plan": "create", "based": True, "mode": step.mode_or(_DEFAULT_MODE)})
    contents.require_room(step.path, step.length, payload)
    try:
        _make(step.path, step, payload, step.mode_or(_DEFAULT_MODE))
    except FileExistsError:
        receipt.mark = None  # Someone has just got there first, so the file is not ours to finish.
        return write(step, payload, receipt, versions)
    return Effect(step.path, applied_on_base=True)


def _overwrite(
    step: Step, payload: Payload, theirs: os.stat_result, *, applied_on_base: bool, changed_directory: bool
) -> Effect:
    contents.require_room(step.path, contents.growth(step, theirs), payload)
    with _sequentially_if_refused(step.path, step, payload):
        descriptor = contents.open_to_write(step.path, os.O_TRUNC if step.keep == 0 else 0)
        with contents.closing(descriptor):
            contents.fill(descriptor, step, payload)
    attributes.set_what_is_allowed(step.path, step)
    return Effect(step.path, applied_on_base=applied_on_base, changed_directory=changed_directory)


def _save_conflict_copy(step: Step, payload: Payload, receipt: Receipt, theirs: os.stat_result | None) -> Effect:
    is_regular = theirs is not None and S_ISREG(theirs.st_mode)
    if not step.conflict_name or not (step.is_whole or is_regular):
        raise stats.failure(errno.EEXIST if step.create else errno.ESTALE)
    path = _conflict_path(step)
    if os.path.lexists(path):
        raise stats.failure(errno.EEXIST)
    excludes.exclude_if_copy(path)
    receipt.try_begin({"plan": "conflict"})
    mode = step.mode_or(theirs.st_mode & 0o777 if theirs and is_regular else _DEFAULT_MODE)
    if theirs is None or step.is_whole:
        contents.require_room(path, step.length, payload)
        _make(path, step, payload, mode)
    else:
        contents.require_room(path, theirs.st_blocks * 512 + contents.growth(step, theirs), payload)
        with contents.closing(open_regular(step.path, os.O_RDONLY)) as original:
            _make(path, step, payload, mode, original)
    return Effect(path, applied_on_base=step.is_whole, conflict=True)


def _conflict_path(step: Step) -> bytes:
    return os.path.join(os.path.dirname(step.path), step.conflict_name)


def _make(path: bytes, step: Step, payload: Payload, mode: int, original: int | None = None) -> None:
    """A new file, whole or not at all. `original` is the open file that the step patches."""
    descriptor = contents.open_to_write(path, os.O_CREAT | os.O_EXCL, mode)
    try:
        with _sequentially_if_refused(path, step, payload), contents.closing(descriptor):
            if original is not None:
                contents.copy(original, descriptor, os.fstat(original).st_size)
            if original is not None or step.size:
                contents.fill(descriptor, step, payload)
    except OSError:
        with suppress(OSError):
            os.unlink(path)
        raise
    attributes.set_what_is_allowed(path, step)


@contextmanager
def _sequentially_if_refused(path: bytes, step: Step, payload: Payload) -> Iterator[None]:
    """Volumes take a file only from its first byte to its last."""
    try:
        yield
    except OSError as error:
        if error.errno not in (*contents.REFUSALS, errno.EINVAL) or not step.is_whole or payload.consumes_parts:
            raise
        with contents.closing(contents.open_to_write(path, os.O_TRUNC)) as descriptor:
            contents.fill(descriptor, step, payload, sparse=False)
