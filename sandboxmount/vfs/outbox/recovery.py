"""What becomes of a write whose spool file is damaged, as after a power cut, and of the changes that follow it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sandboxmount.remote import Change, Op
from sandboxmount.vfs.outbox.ordering import TouchedSet
from sandboxmount.vfs.outbox.queued_change import Touched
from sandboxmount.vfs.outbox.rows import Fallback, JournalRow
from sandboxmount.vfs.outbox.spool import is_spool_intact

BYTES_DAMAGED = "its bytes in the journal are missing or damaged"
FOLLOWS_DAMAGE = "it follows a damaged change, which must be discarded first"


def recover(rows: Sequence[JournalRow], damaged: Collection[int], last_number: int) -> list[JournalRow]:
    """The rows as they must be if those with the `damaged` numbers have lost their bytes.

    A write that has an intact fallback gives its place to that, and takes a new number after `last_number`.
    """
    recovered = {row.number: row for row in rows}
    losses: list[tuple[int, JournalRow]] = []  # Each with the number of the last change that was made before it.
    for row in (row for row in rows if row.number in damaged):
        lost = replace(row, parked=BYTES_DAMAGED, fallbacks=(), is_damaged=True)
        if fallback := next(filter(_is_intact, row.fallbacks), None):
            recovered[row.number] = _restore(row, fallback)
            last_number += 1
            lost = replace(lost, number=last_number)
            if lost.spool and lost.spool == fallback.spool:  # Joined appends share a file, which has one owner.
                lost = replace(lost, spool=lost.spool.with_name(f"{lost.spool.name}-lost"))
        recovered[lost.number] = lost
        if row.parked != BYTES_DAMAGED:  # Otherwise it was found before, and newer changes were made without it.
            losses.append((fallback.replaced_after if fallback else row.number, row))
    return _park_followers(list(recovered.values()), losses)


def _is_intact(fallback: Fallback) -> bool:
    return is_spool_intact(fallback.spool, fallback.change.extents, fallback.checksum)


def _restore(row: JournalRow, fallback: Fallback) -> JournalRow:
    """Both had the same path and base, and only the row's have followed the changes that were delivered since."""
    change = replace(fallback.change, path=row.change.path, base=row.change.base)
    return replace(row, change=change, spool=fallback.spool, checksum=fallback.checksum, fallbacks=())


def _park_followers(rows: list[JournalRow], losses: list[tuple[int, JournalRow]]) -> list[JournalRow]:
    """Park what depends on a lost write, and also whatever was done after it that destroys data.

    The lost bytes may have been the only other copy, as when an editor removes its backup after a save.
    """
    ahead = sorted(losses, key=lambda loss: loss[0], reverse=True)
    touched, result = TouchedSet(), []
    for row in rows:
        while ahead and ahead[-1][0] < row.number:
            touched.add(Touched(ahead.pop()[1]))
        may_be_parked = len(ahead) < len(losses) and not (row.is_damaged or row.change.is_optional)
        if may_be_parked and (_destroys_data(row.change) or touched.overlaps(Touched(row))):
            touched.add(Touched(row))
            result.append(replace(row, parked=FOLLOWS_DAMAGE))
        else:
            result.append(row)
    return result


def _destroys_data(change: Change) -> bool:
    if change.op is Op.WRITE:
        return not (change.create or change.append)
    return change.op is Op.UNLINK or change.replaces is not None
