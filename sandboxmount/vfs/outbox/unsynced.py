"""What a power cut could still take from the journal, and the spool files that are kept because of that."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sandboxmount.remote import Signal
from sandboxmount.vfs.outbox.rows import DamagedRow, JournalRow


class _Fresh(NamedTuple):
    since: float  # A replacement keeps this, so that a file which is rewritten all the time is still synced.
    spool: Path | None


class Unsynced:
    """A row is fresh from when it is added or replaced until a sync begins. After that it may have been called safe.

    A power cut can bring back a removed row. If that row was not fresh, later changes that are safe may depend on it,
    so its spool file is "retired": it stays until the removal has been synced.
    """

    def __init__(self, found: Iterable[JournalRow], clock: Callable[[], float]) -> None:
        self.wakeup = Signal()  # For the task that syncs. Notified when `oldest` stops being infinite.
        self.is_clean = True  # Nothing has happened since the last sync began.
        self.retired: set[Path] = set()
        self._clock = clock
        self._fresh: dict[int, _Fresh] = {}  # By number, oldest first.
        self._edited_at = math.inf
        self._backlog: set[Path] = set()  # Spool files of rows that are not fresh, and yet may not be on the disk.
        for row in found:  # The journal's last holder may have been killed before it synced them.
            self._backlog |= row.spools
            self.note_edit()

    @property
    def oldest(self) -> float:
        """The time of the oldest thing that calls for a sync, or infinity."""
        return min(self._edited_at, next((fresh.since for fresh in self._fresh.values()), math.inf))

    def is_fresh(self, number: int) -> bool:
        return number in self._fresh

    def note_contents(self, row: JournalRow) -> None:
        """The row has been added or replaced."""
        self._expect_sync()
        earlier = self._fresh.get(row.number)
        self._fresh[row.number] = _Fresh(earlier.since if earlier else self._clock(), row.spool)

    def note_edit(self) -> None:
        """The database has changed, or will at the next commit, in a way that a power cut should not undo."""
        self._expect_sync()
        self._edited_at = min(self._edited_at, self._clock())

    def note_delivery(self, row: JournalRow) -> None:
        """Only a receipt keeps an append that comes back from being applied twice, and receipts do not last."""
        self.is_clean = False
        if row.change.append:
            self.note_edit()

    def release(self, row: JournalRow | DamagedRow) -> None:
        """The database no longer has the row."""
        if self._fresh.pop(row.number, None) and not (isinstance(row, JournalRow) and row.fallbacks):
            remove_spools(row.spools)
        else:
            self.retired |= row.spools
            self.note_edit()

    @contextmanager
    def syncing(self) -> Iterator[set[Path]]:
        """The block syncs the spool files that this yields, and the database. Every edit must have been committed."""
        spools = self._backlog | {fresh.spool for fresh in self._fresh.values() if fresh.spool}
        retired = set(self.retired)
        self._fresh, self._backlog, self._edited_at, self.is_clean = {}, set(), math.inf, True
        try:
            yield spools
        except BaseException:
            self._backlog = spools
            self.note_edit()
            raise
        remove_spools(retired)
        self.retired -= retired

    def _expect_sync(self) -> None:
        self.is_clean = False
        if not self._fresh and self._edited_at == math.inf:
            self.wakeup.notify()


def remove_spools(spools: Iterable[Path]) -> None:
    for spool in spools:
        with suppress(OSError):  # The journal's next opener removes it.
            spool.unlink()
