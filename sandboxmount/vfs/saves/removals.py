"""Saves that begin by removing the file.

Nothing tells such a removal from one that is meant to last. So the sandbox keeps what it destroys unread, and we
remove that copy again unless the name is soon filled.
"""

from typing import NamedTuple, NoReturn

import trio

from sandboxmount.remote import Change, Op, Outcome, Save, Signal, new_replaced_name, paths
from sandboxmount.vfs.pending import Pending

SAVE_SECONDS = 2.0  # The steps of one save follow each other within this time.
_KEPT_SECONDS = 10.0  # That leaves time for them on a slow link.


class _Copy(NamedTuple):
    path: bytes
    file_id: int  # Its removal must follow that file's.
    made_at: float


def provisional_save(path: bytes, is_unseen: bool) -> Save:
    """No version predates it, so a removal that nobody waits for keeps its precondition."""
    return Save(0, new_replaced_name(paths.split(path)[1]), is_unseen)


class Removals:
    def __init__(self, pending: Pending) -> None:
        self.lasting: set[bytes] = set()  # A removal of one of these must destroy nothing unread, so its copy stays.
        self._changes = pending.changes
        self._copies: dict[bytes, _Copy] = {}  # By the path that was emptied, oldest first.
        self._added = Signal()
        pending.results.listeners.append(self.on_delivered)

    async def run(self) -> NoReturn:
        while True:
            await self._added.until(lambda: self._copies)
            await trio.sleep_until(next(iter(self._copies.values())).made_at + _KEPT_SECONDS)
            self._drop(
                [path for path, copy in self._copies.items() if copy.made_at + _KEPT_SECONDS <= trio.current_time()]
            )

    async def settle(self) -> None:
        """Leave only the copies that are to stay."""
        if copies := dict(self._copies):
            await trio.sleep_until(max(copy.made_at for copy in copies.values()) + SAVE_SECONDS)
            self._drop([path for path, copy in copies.items() if self._copies.get(path) is copy])

    def note_removal(self, change: Change, file_id: int = 0) -> None:
        """For one that has left a copy, or is sure to."""
        is_provisional = change.save and not change.save.called_at_ns and change.path not in self.lasting
        if change.op is Op.UNLINK and is_provisional and change.replaced_path:
            self._copies[change.path] = _Copy(change.replaced_path, file_id, trio.current_time())
            self._added.notify()

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        if outcome.kept_replaced and change.save and not change.save.is_unseen and not change.base_is_required:
            self.note_removal(change)

    def note_filled(self, path: bytes) -> None:
        self._copies.pop(path, None)

    def drop_below(self, directory: bytes) -> None:
        """It is about to be removed or renamed, so no save there is under way."""
        self._drop([path for path in self._copies if paths.within(path, directory)])

    def _drop(self, emptied: list[bytes]) -> None:
        for path in emptied:
            copy = self._copies.pop(path)
            self._changes.remove_later(copy.path, None, copy.file_id)
