"""Putting a write's bytes where its plan says."""

from __future__ import annotations

import errno
import os
from contextlib import contextmanager, suppress
from stat import S_ISREG

from . import appends, assembly, attributes, contents, excludes, interrupted, plans, stats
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
    facts = plans.observe(step, step.path, theirs, step.base, versions)
    if step.plan.split()[-1] == "append":
        plans.choose(step, facts)  # An earlier clause may refuse it.
        return appends.append(step, payload, receipt, theirs, is_at_base="based" in facts)
    if step.append:  # It must make the file, and in a new file the end is the start.
        step.append, step.is_whole, step.keep = False, True, None
        step.extents, step.size = [[0, step.length]], step.length
    if mark is not None:
        if mark["plan"] == "conflict":
            interrupted.remove_partial_copy(step.conflict_path, step, payload, mark)
            return _save_conflict_copy(step, payload, receipt, theirs)
        if theirs is not None and interrupted.is_ours(step, payload, mark, theirs):
            is_new = mark["plan"] == "create"
            return _overwrite(step, payload, theirs, applied_on_base=mark["based"], changed_directory=is_new)
        facts.add("interrupted")
    steps = plans.choose(step, facts)
    if "nothing" in steps:
        return Effect(step.path, applied_on_base=False, changed_directory=False)
    if "beside" in steps:
        return _save_conflict_copy(step, payload, receipt, theirs)
    if "create" in steps:
        effect = _create(step, payload, receipt, versions)
        if "inherit" in steps and effect.path == step.path:
            attributes.inherit_acl(step, step.moved_to, versions)
        return effect
    assert theirs is not None
    require_regular(theirs)
    if "keep" in steps:
        plans.keep(step, theirs)
    applied_on_base = "based" in facts or step.is_whole
    receipt.try_begin({"plan": "overwrite", "based": applied_on_base, **interrupted.note(theirs)})
    return _overwrite(step, payload, theirs, applied_on_base=applied_on_base, changed_directory=False)


def _create(step: Step, payload: Payload, receipt: Receipt, versions: Versions) -> Effect:
    receipt.try_begin({"plan": "create", "based": True, "mode": step.mode_or(_DEFAULT_MODE)})
    if assembly.complete(step.path, step, payload, step.mode_or(_DEFAULT_MODE)):
        attributes.set_what_is_allowed(step.path, step)
        return Effect(step.path, applied_on_base=True)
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
    if not (step.is_whole or is_regular):  # It has gone since a killed delivery began the copy.
        raise stats.failure(errno.ESTALE)
    path = step.conflict_path
    if os.path.lexists(path):
        raise stats.failure(errno.EEXIST)
    excludes.exclude_if_copy(path)
    receipt.try_begin({"plan": "conflict"})
    mode = step.mode_or(attributes.mode_for_copy(step.path, theirs.st_mode) if theirs and is_regular else _DEFAULT_MODE)
    if theirs is None or step.is_whole:
        contents.require_room(path, step.length, payload)
        _make(path, step, payload, mode)
    else:
        contents.require_room(path, theirs.st_blocks * 512 + contents.growth(step, theirs), payload)
        with contents.closing(open_regular(step.path, os.O_RDONLY)) as original:
            _make(path, step, payload, mode, original)
    return Effect(path, applied_on_base=step.is_whole, conflict=True)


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
