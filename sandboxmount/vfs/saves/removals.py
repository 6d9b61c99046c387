"""Saves that begin by removing the file.

Nothing tells such a removal from one that is meant to last. So the sandbox keeps what it destroys unread, and we
remove that copy again unless the name is soon filled.
"""

import math
from typing import NamedTuple, NoReturn

import trio

from sandboxmount.remote import Change, Op, Outcome, Save, Signal, new_replaced_name, paths
from sandboxmount.vfs.pending import Pending

SAVE_SECONDS = 2.0  # The steps of one save follow each other within this time.


class _Copy(NamedTuple):
    path: bytes
    file_id: int  # Its removal must follow that file's.
    due: float


def provisional_save(path: bytes, is_unseen: bool) -> Save:
    """No version predates it, so a removal that nobody waits for keeps its precondition."""
    return Save(0, new_replaced_name(paths.split(path)[1]), is_unseen)


class Removals:
    def __init__(self, pending: Pending) -> None:
        self._changes = pending.changes
        self._copies: dict[bytes, _Copy] = {}  # By the path that was emptied, oldest first.
        self._added = Signal()
        pending.results.listeners.append(self.on_delivered)

    async def run(self) -> NoReturn:
        while True:
            await self._added.until(lambda: self._copies)
            await trio.sleep_until(next(iter(self._copies.values())).due)
            self.drop_copies(trio.current_time())

    def note_removal(self, change: Change, file_id: int = 0) -> None:
        """For one that has left a copy, or is sure to."""
        if change.op is Op.UNLINK and change.save and not change.save.called_at_ns and change.replaced_path:
            self._copies[change.path] = _Copy(change.replaced_path, file_id, trio.current_time() + SAVE_SECONDS)
            self._added.notify()

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        if outcome.kept_replaced and change.save and not change.save.is_unseen and not change.base_is_required:
            self.note_removal(change)

    def note_filled(self, path: bytes) -> None:
        self._copies.pop(path, None)

    def drop_copies(self, due_by: float = math.inf) -> None:
        """Call this before anything that they would be in the way of."""
        for path in [path for path, copy in self._copies.items() if copy.due <= due_by]:
            copy = self._copies.pop(path)
            self._changes.remove_later(copy.path, None, copy.file_id)
