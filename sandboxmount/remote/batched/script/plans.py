"""Following the plan that comes with a change. The client's `rule.py` makes it, and defines its words."""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from stat import S_ISDIR, S_ISREG

from . import contents, excludes, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .step import Step
    from .versions import Version, Versions


def observe(step: Step, info: os.stat_result | None, base: Version | None, versions: Versions) -> set[str]:
    if info is None:
        return {"missing"}
    facts = {
        "file": S_ISREG(info.st_mode),
        "directory": S_ISDIR(info.st_mode),
        "based": versions.is_at(info, base),
        "same": base is not None and versions.is_same_file(info, base),
        "older": S_ISREG(info.st_mode) and step.called_at_ns is not None and info.st_mtime_ns <= step.called_at_ns,
    }
    return {fact for fact, holds in facts.items() if holds}


def choose(step: Step, facts: set[str]) -> list[str]:
    """The steps of the first clause that the facts meet. Raises OSError for a refusal."""
    facts = facts | step.facts
    for clause in step.plan.split():
        steps, *guard = clause.split(",")
        if all(fact[1:] not in facts if fact[0] == "!" else fact in facts for fact in guard):
            break
    if steps.isupper():
        raise stats.failure(getattr(errno, steps))
    return steps.split("+")


def keep(step: Step, doomed: os.stat_result | None) -> None:
    if doomed is not None and S_ISREG(doomed.st_mode):
        with suppress(FileNotFoundError):
            os.unlink(step.replaced_path)  # A killed delivery may have begun it.
        excludes.exclude_if_copy(step.replaced_path)
        contents.duplicate(step.destination or step.path, step.replaced_path)
