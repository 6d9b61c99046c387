"""Keeping a version that a save would destroy unread. The client's `Save` states the rule."""

from __future__ import annotations

import os
from contextlib import suppress
from stat import S_ISREG

from . import contents, excludes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .step import Step


def predates_call(step: Step, info: os.stat_result | None) -> bool:
    if info is None or step.called_at_ns is None:
        return False
    return S_ISREG(info.st_mode) and info.st_mtime_ns <= step.called_at_ns


def may_replace(step: Step, info: os.stat_result | None) -> bool:
    """Whether the step may destroy this file although it is not the expected version."""
    return bool(step.replaced_name) and predates_call(step, info)


def keep_if_unseen(step: Step, info: os.stat_result | None, *, is_expected: bool) -> None:
    """`info` describes the file that the step is about to destroy."""
    if step.replaced_name and info is not None and S_ISREG(info.st_mode) and (step.is_unseen or not is_expected):
        with suppress(FileNotFoundError):
            os.unlink(_replaced_path(step))  # A killed delivery may have begun it.
        excludes.exclude_if_copy(_replaced_path(step))
        contents.duplicate(step.destination or step.path, _replaced_path(step))


def has_kept(step: Step) -> bool:
    return bool(step.replaced_name) and os.path.lexists(_replaced_path(step))


def _replaced_path(step: Step) -> bytes:
    return os.path.join(os.path.dirname(step.destination or step.path), step.replaced_name)
