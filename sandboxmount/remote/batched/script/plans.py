"""Following the plan that comes with a change. The client's `rule.py` makes it, and defines its words."""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from stat import S_ISDIR, S_ISREG

from . import contents, excludes, stats
from .reading import open_regular

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .step import Step
    from .versions import Version, Versions


def observe(step: Step, path: bytes, info: os.stat_result | None, base: Version | None, versions: Versions) -> set[str]:
    if info is None:
        return {"missing"}
    is_file, is_at_base = S_ISREG(info.st_mode), versions.is_at(info, base)
    is_alike = base is not None and (is_at_base or versions.is_alike(path, info, base))
    if is_alike and is_file and step.digest and path == (step.destination or step.path):
        with suppress(OSError, ValueError):  # We may not read it, or this Python refuses MD5.
            is_at_base = _digest(path) == step.digest
    facts = {
        "file": is_file,
        "directory": S_ISDIR(info.st_mode),
        "empty": is_file and not info.st_size,
        "based": is_at_base,
        "same": base is not None and "same" in step.plan and _is_same_file(step, path, info, base, versions),
        "alike": is_alike,
        "older": is_file and step.called_at_ns is not None and info.st_mtime_ns <= step.called_at_ns,
    }
    return {fact for fact, holds in facts.items() if holds}


def _is_same_file(step: Step, path: bytes, info: os.stat_result, base: Version, versions: Versions) -> bool:
    """An overlay filesystem gives a file a new birth when it copies it up, but keeps its size and mtime."""
    if not base[0]:  # A mount on the Direct remote journalled it. See `identify` in once.sh.
        return step.linked_inode in (0, info.st_ino, info.st_ino ^ stats.fields(path)[-1])
    is_new = versions.is_born_since(path, info, base) and not versions.is_alike(path, info, base)
    return versions.is_same_file(info, base) and not is_new


def _digest(path: bytes) -> str:
    try:
        from _md5 import md5  # type: ignore[import-not-found]  # Loading OpenSSL would cost a first save 20 ms.
    except ImportError:
        from hashlib import md5

    digest = md5()
    with contents.closing(open_regular(path, os.O_RDONLY)) as descriptor:
        while block := os.read(descriptor, 1 << 20):
            digest.update(block)
    return str(digest.hexdigest())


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
