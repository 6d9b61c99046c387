"""Applying a batch of changes in order, each at most once."""

from __future__ import annotations

import errno
import os
import time
from contextlib import closing, suppress

from . import names, staging, stats, writes
from .payload import Payload
from .receipts import Receipt
from .step import Step
from .versions import Versions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .channel import Reply
    from .fences import Fences
    from .frames import Frame, Head

_FRAME_OUTCOMES = 32


def apply(request: Head, blob: bytes, reply: Reply) -> Frame:
    directory = _usable(staging.of(request))
    if directory is not None:
        staging.forget(directory, request["forget"])
    versions = Versions(directory)
    if not any("lock" in step for step in request["steps"]):
        return _apply(request, blob, reply, directory, versions, None)
    from .fences import Fences

    with closing(Fences(versions)) as fences:
        return _apply(request, blob, reply, directory, versions, fences)


def _apply(
    request: Head, blob: bytes, reply: Reply, directory: bytes | None, versions: Versions, fences: Fences | None
) -> Frame:
    inline = memoryview(blob)
    outcomes: list[Head] = []
    for number, sent in enumerate(request["steps"]):
        step = Step(sent)
        carried = 0 if step.parts else step.length
        payload, inline = Payload(inline[:carried], directory, step.parts), inline[carried:]
        with closing(Receipt(directory, step.id)) as receipt:
            outcome = receipt.outcome
            if outcome is None:
                refusal = _refusal(step, payload, request["expires"])
                if refusal is not None:
                    return {"outcomes": outcomes} if number else refusal, b""
                outcome = _perform(step, payload, receipt, versions, fences if step.lock else None)
                receipt.finish(outcome)
        payload.discard()
        if len(outcomes) == _FRAME_OUTCOMES:
            reply.send({"outcomes": outcomes})
            outcomes = []
        outcomes.append(outcome)
        if outcome.get("error") or outcome.get("conflict"):
            if not step.is_independent or (step.op == "rename" and outcome.get("error") == errno.ESTALE):
                break
        elif step.base is not None and outcome["based"] and outcome["stat"]:
            _, size, mtime, ctime, _, _, _, _, inode, *_ = outcome["stat"]
            versions.advance(step.base, (inode, size, mtime, ctime))
    return {"outcomes": outcomes}, b""


def _usable(directory: bytes | None) -> bytes | None:
    if directory is not None:
        with suppress(OSError):
            staging.ensure(directory)
            return directory
    return None


def _refusal(step: Step, payload: Payload, expires: float) -> Head | None:
    if time.time() > expires:  # Even if it was begun: the caller may have been told by now that it failed.
        return {"refused": "the request came too late"}
    if not payload.is_complete(step.length):
        return {"staging_lost": True}
    return None


def _perform(step: Step, payload: Payload, receipt: Receipt, versions: Versions, fences: Fences | None) -> Head:
    try:
        if fences:
            fences.admit(step)
        if step.op == "write":
            effect = writes.write(step, payload, receipt, versions)
        else:
            effect = names.perform(step, receipt, versions)
        if fences:
            fences.note_applied(step)
    except OSError as error:
        return {"error": error.errno or errno.EIO}
    except (ValueError, OverflowError):  # A NUL in a name, or a number that no system call takes.
        return {"error": errno.EINVAL}
    outcome = {"stat": effect.path and _describe(effect.path), "based": effect.applied_on_base}
    if effect.conflict:
        outcome["conflict"] = True
    if step.replaced_path and os.path.lexists(step.replaced_path):
        outcome["replaced"] = True
    if effect.changed_directory or "replaced" in outcome:
        # The parents of the path and of the destination. A link leaves the first as it was.
        paths = (b"" if step.op == "link" else step.path, step.destination)
        outcome["parents"] = [_describe(os.path.dirname(path)) if path else None for path in paths]
    return outcome


def _describe(path: bytes) -> list[Any] | None:
    try:
        return stats.describe(path)
    except OSError:
        return None
