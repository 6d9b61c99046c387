"""A change in the outbox, and how far it has got."""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

from sandboxmount.remote import Change, NoAnswer, paths
from sandboxmount.vfs.git_files import git_file
from sandboxmount.vfs.outbox.rows import JournalRow


class ChangeState(Enum):
    QUEUED = auto()  # It has never been sent, so it can still be replaced or cancelled.
    SENDING = auto()
    UNANSWERED = auto()  # The sandbox may have applied it. It goes again under the same id.
    DELIVERED = auto()
    PARKED = auto()  # It failed, and is kept until the user retries or discards it.
    DROPPED = auto()  # It was cancelled, or it failed and its caller has all that there is to know.


_FINAL_STATES = (ChangeState.DELIVERED, ChangeState.PARKED, ChangeState.DROPPED)


class Touched:
    """The paths and files that one change touches."""

    __slots__ = ("ancestors", "files", "paths")

    def __init__(self, row: JournalRow, *, for_order: bool = False) -> None:
        self.paths = row.change.paths
        if row.change.expects and (file := git_file(self.paths[-1])):
            self.paths += (file.objects,)  # A ref or an index must not arrive without its objects.
            if for_order:
                self.paths += file.compared_with(row.change.expects.directory)
        self.ancestors = [ancestor for path in self.paths for ancestor in paths.ancestors(path)]
        self.files = [file for file in (row.file, row.replaced_file) if file]


@dataclass(eq=False, slots=True)
class QueuedChange:
    """Only this package assigns to it. A final state never changes: a retry makes a new one with the same number."""

    row: JournalRow
    is_waited: bool  # A caller will be told how it ends, so it must not be sent again after a failure.
    state: ChangeState = ChangeState.QUEUED
    error: OSError | None = None  # Why it failed, or ESTALE if it was delivered as a conflict copy.

    outlasts_outage: bool = False  # If it gets no answer, its caller stops waiting and it stays queued.
    is_undone: bool = False  # Its file has been removed since, so it takes up no room in the queue.

    submitted_at: float = -math.inf  # If that was in this mount.
    unanswered_tries: int = 0
    last_no_answer: NoAnswer | None = None  # Of its own latest try, or that of a change that it must follow.
    live_until: float = -math.inf  # Until then, a request that carried it may still arrive and be carried out.

    is_journalled: bool = field(init=False)
    touched: Touched = field(init=False)
    ordered: Touched = field(init=False)  # It keeps its place among changes to these, even if it needs none of them.
    length: int = field(init=False)

    def __post_init__(self) -> None:
        # Only a change that carries the user's bytes has a conflict name, and those outlive their caller.
        self.is_journalled = not self.is_waited or self.row.change.conflict_name is not None
        self.set_row(self.row)

    @property
    def number(self) -> int:
        return self.row.number

    @property
    def change(self) -> Change:
        return self.row.change

    @property
    def has_ended(self) -> bool:
        return self.state in _FINAL_STATES

    @property
    def is_replaceable(self) -> bool:
        """Whether neither the sandbox nor a caller would notice if it were replaced or cancelled."""
        return self.state is ChangeState.QUEUED and not self.is_waited

    def set_row(self, row: JournalRow) -> None:
        self.row, self.touched, self.length = row, Touched(row), row.change.length
        self.ordered = Touched(row, for_order=True) if row.change.expects else self.touched

    def claim(self, *, outlasts_outage: bool) -> None:
        """A caller now waits for the change, and will be told how it ends."""
        self.is_waited, self.outlasts_outage = True, outlasts_outage
