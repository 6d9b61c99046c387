"""The write rule: whether a change overwrites, goes to a conflict copy, keeps what it replaces, or is refused.

`plan` turns a change into clauses, each a guard and the steps to take if that holds. The plan travels with the change.
The sandbox observes the facts and takes the steps of the first clause that they meet, so it decides nothing, and even
a conflict needs no second request. Nothing here has an effect, and no plan is stored.
"""

import errno
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from sandboxmount.remote import paths
from sandboxmount.remote.changes import Change, Op, Outcome
from sandboxmount.remote.errors import os_error

# Facts about what is at the change's path. After `TO` they are about its destination, whose base is `replaces`.
MISSING, FILE, DIRECTORY = "missing", "file", "directory"
# It is the version that the change was made against. For a directory, this is the same as SAME_FILE. If the change has
# a digest of the file, the size, mtime and bytes decide, and the inode and ctime do not.
AT_BASE = "based"
SAME_FILE = "same"  # It is that file, whatever it holds by now, as far as its inode number and time of birth tell.
# It may be that file restored from a snapshot. It has the base's size and mtime, or is a directory that has its mtime
# or whose parent is not known to be as old as the base.
ALIKE = "alike"
OLDER = "older"  # It is a regular file that was last written before the call of the change's `Save`.
EMPTY = "empty"  # It is a regular file with no bytes. Only changes by locks ask, so only the batch script tells.
INTERRUPTED = "interrupted"  # A delivery of this write was killed, and the file is not as that could have left it.
COVERED = "covered"  # The change's lock is held, and is such that what others have done to the file is no conflict.
TO, NOT = "to_", "!"

# Steps.
APPLY = "apply"  # Make the change as it stands. A write goes into the file that is there.
CREATE = "create"  # Write a new file. If someone else gets there first, observe again.
APPEND = "append"  # Add to the end, of a new file if need be.
BESIDE = "beside"  # Write to the conflict name, on top of a copy of the file unless the write is whole.
KEEP = "keep"  # First copy what the change destroys to the replaced name, if that is a regular file.
INHERIT = "inherit"  # Give the new file the ACL of the one that it replaces, or that was moved aside for it.
NOTHING = "nothing"  # Succeed.
ESTALE, EEXIST, ENOENT = REFUSALS = "ESTALE", "EEXIST", "ENOENT"

Clause = tuple[str, ...]  # Its steps, joined by "+", and then the facts of its guard.


def plan(change: Change) -> str:
    """As it travels, such as "create,missing apply,file,based beside". The last clause has no guard."""
    decide = _write if change.op is Op.WRITE else _change_name
    clauses = list(decide(change))
    if change.lock:
        # A lock on a range is on the file that was opened, and says nothing of one that has taken its name.
        guard = (COVERED, SAME_FILE) if change.lock.covers_bytes else (COVERED,)
        clauses[:0] = ((*clause, *guard) for clause in decide(replace(change, base_is_required=False)))
    if change.linked_inode and not change.create:
        clauses.insert(0, (BESIDE if change.conflict_name and change.is_whole else ESTALE, NOT + SAME_FILE))
    return " ".join(map(",".join, clauses))


def choose(plan: str, facts: Collection[str]) -> list[str]:
    """The steps to take. Raises OSError for a refusal. `script/plans.py` and `once.sh` read a plan the same way."""
    clauses = (clause.split(",") for clause in plan.split())
    steps = next(
        steps for steps, *guard in clauses if all((fact.lstrip(NOT) in facts) != (fact[0] == NOT) for fact in guard)
    )
    if steps in REFUSALS:
        raise os_error(getattr(errno, steps))
    return steps.split("+")


def instead_of(change: Change, outcome: Outcome) -> Change | None:
    """The change that makes the conflict copy of a refused rename. Editors save by renaming, so that keeps both."""
    is_conflict = change.op is Op.RENAME and change.conflict_name and outcome.error == errno.ESTALE
    return change.to_conflict_name() if is_conflict else None


def may_give_way(change: Change, outcome: Outcome) -> bool:
    """Whether a refused change could be the first step of a save."""
    is_move_aside = change.op is Op.RENAME and change.save and change.conflict_name
    is_refused = outcome.error == errno.ESTALE and not (change.lock or change.expects)
    return is_refused and bool(is_move_aside or change.op is Op.UNLINK)


def gives_way(change: Change, outcome: Outcome, later: Iterable[Change]) -> bool:
    """Whether a refused change only made room for a save, as Vim's rename to a backup's name does.

    It is then dropped, with the removal of that backup. The save finds its name taken, and becomes a conflict copy.
    """
    if not may_give_way(change, outcome):
        return False
    successor = next((each for each in later if any(paths.within(change.path, path) for path in each.paths)), None)
    if not (successor and successor.conflict_name and successor.paths[-1] == change.path):
        return False
    return successor.op is Op.RENAME or (successor.create and not successor.append and successor.size > 0)


def _write(change: Change) -> Iterator[Clause]:
    must_be_new = change.create and change.exclusive and not change.conflict_name
    if change.append and not must_be_new:
        yield (APPEND,)
        return
    create = f"{CREATE}+{INHERIT}" if change.save and change.save.moved_to else CREATE
    yield create if change.is_whole or change.append else ESTALE if change.base_is_required else ENOENT, MISSING
    if change.create:
        is_touch = not (change.size or change.exclusive)
        yield (NOTHING if is_touch else BESIDE if change.conflict_name else EEXIST,)
        return
    yield _destroy(change, is_expected=True), FILE, AT_BASE
    if change.save and not (change.size or change.base_is_required):
        yield APPLY, EMPTY  # Someone else has emptied it too, so there is nothing to keep.
    # After a kill, even a write with no precondition must not replace what was written since.
    if not (change.base_is_required and change.base):
        yield _destroy(change, is_expected=False), NOT + INTERRUPTED
    elif change.is_whole and change.replaced_path:
        yield _destroy(change, is_expected=False), NOT + INTERRUPTED, OLDER
    if change.conflict_name and not change.is_whole:
        yield BESIDE, FILE
    yield (BESIDE if change.conflict_name and change.is_whole else ESTALE,)


def _change_name(change: Change) -> Iterator[Clause]:
    if change.base_is_required:
        yield from _preconditions(change)
    if change.replaced_path and change.op in (Op.UNLINK, Op.RENAME):
        yield _destroy(change, is_expected=True), NOT + MISSING, TO + AT_BASE if change.destination else AT_BASE
        yield _destroy(change, is_expected=False), NOT + MISSING
    yield (APPLY,)


def _preconditions(change: Change) -> Iterator[Clause]:
    op = change.op
    if op in (Op.UNLINK, Op.RMDIR, Op.MKDIR):
        yield NOTHING, DIRECTORY if op is Op.MKDIR else MISSING
    if op is Op.RENAME:
        yield _stale_unless(TO + MISSING, TO + AT_BASE, change.replaced_path and TO + OLDER)
    if change.base is None or op in (Op.MKDIR, Op.MKNOD, Op.SYMLINK):
        return
    # Only a change that destroys no file's bytes may go by looks.
    if op is Op.COPY or (op is Op.SETATTR and not change.amends_our_write):
        yield _stale_unless(SAME_FILE, op is Op.SETATTR and ALIKE)
    elif op is Op.RENAME:
        yield _stale_unless(AT_BASE, ALIKE, change.save and OLDER)
    else:
        yield _stale_unless(AT_BASE, op in (Op.UNLINK, Op.RMDIR) and ALIKE, change.replaced_path and OLDER)
        if op is Op.UNLINK:
            yield *_stale_unless(AT_BASE, change.replaced_path and OLDER), FILE


def _stale_unless(*facts: object) -> Clause:
    return ESTALE, *(f"{NOT}{fact}" for fact in facts if fact)


def _destroy(change: Change, *, is_expected: bool) -> str:
    """A save keeps a version that its program has not read. It keeps the ACL too, which the mount hides from it."""
    is_save = change.save and change.replaced_path
    keeps = is_save and change.save and (change.save.is_unseen or not is_expected)
    inherits = is_save and change.op is Op.RENAME
    return "+".join([KEEP] * bool(keeps) + [INHERIT] * bool(inherits) + [APPLY])
