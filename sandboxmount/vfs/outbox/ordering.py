"""Which changes must keep their order, and which travel together."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import dropwhile

from sandboxmount.remote import Profile
from sandboxmount.vfs.outbox.queued_change import ChangeState, QueuedChange, Touched

_BATCH_BYTES = 4 << 20
_LARGE_BYTES = 512 << 10
_HUGE_BYTES = 16 << 20
_SIDE_LANES = 3  # For each kind of batch but SMALL.


class TouchedSet:
    """What several changes touch."""

    def __init__(self) -> None:
        self._paths: set[bytes] = set()
        self._ancestors: set[bytes] = set()
        self._files: set[int] = set()

    def add(self, touched: Touched) -> None:
        self._paths.update(touched.paths)
        self._ancestors.update(touched.ancestors)
        self._files.update(touched.files)

    def overlaps(self, touched: Touched) -> bool:
        """Two changes keep their order if they share a file, or a path of one is at or below a path of the other."""
        return not (
            self._paths.isdisjoint(touched.ancestors)
            and self._paths.isdisjoint(touched.paths)
            and self._ancestors.isdisjoint(touched.paths)
            and self._files.isdisjoint(touched.files)
        )


class BatchKind(Enum):
    """Each kind may have a few batches on their way at once, so that a slow or stuck one holds up only its like."""

    SMALL = auto()
    LARGE = auto()
    HUGE = auto()
    UNANSWERED = auto()


@dataclass(eq=False)
class Batch:
    """The changes of one request."""

    kind: BatchKind
    changes: list[QueuedChange] = field(default_factory=list)
    length: int = 0
    touched: TouchedSet = field(default_factory=TouchedSet)
    is_independent: bool = True  # None of its changes depends on another.

    def add(self, queued: QueuedChange) -> None:
        self.is_independent &= not self.touched.overlaps(queued.ordered)
        self.changes.append(queued)
        self.length += queued.length
        self.touched.add(queued.ordered)


def choose_batches(
    queue: Iterable[QueuedChange],
    sending: Collection[Batch],
    profile: Profile,
    is_held: Callable[[QueuedChange], bool],
    *,
    independent_only: bool = False,
) -> list[Batch]:
    """The batches to send now. A change may follow one that it depends on only within the same batch.

    A failure ends any other batch than an independent one, so those suit a time when many changes fail.
    """
    lanes_in_use = Counter(batch.kind for batch in sending)
    chosen: list[Batch] = []
    latest: dict[BatchKind, Batch] = {}
    passed_over = TouchedSet()
    for queued in queue:
        kind, touched = _kind_of(queued, profile), queued.ordered
        batch = latest.get(kind)
        if batch and not _has_room(batch, queued, profile):
            batch = None
        has_lane = batch is not None or lanes_in_use[kind] < (profile.lanes if kind is BatchKind.SMALL else _SIDE_LANES)
        if kind is BatchKind.SMALL and not has_lane:
            break  # Each of those lanes is soon free again, and then the rest of the queue gets its turn.
        if (
            not has_lane
            or queued.state is ChangeState.SENDING
            or is_held(queued)
            or passed_over.overlaps(touched)
            or any((independent_only or other is not batch) and other.touched.overlaps(touched) for other in chosen)
        ):
            passed_over.add(touched)
            continue
        if batch is None:
            batch = latest[kind] = Batch(kind)
            chosen.append(batch)
            lanes_in_use[kind] += 1
        batch.add(queued)
    return chosen


def with_dependents(
    queue: Iterable[QueuedChange],
    changes: Collection[QueuedChange],
    is_needed: Callable[[QueuedChange], bool],
    *,
    by_order: bool = False,
) -> list[QueuedChange]:
    """The changes, and each later one that overlaps one of the result for which `is_needed` holds."""
    members, touched = set(changes), TouchedSet()
    found = []
    for queued in dropwhile(lambda queued: queued not in members, queue):
        own = queued.ordered if by_order else queued.touched
        if queued in members or touched.overlaps(own):
            found.append(queued)
            if is_needed(queued):
                touched.add(own)
    return found


def _kind_of(queued: QueuedChange, profile: Profile) -> BatchKind:
    if queued.length > _HUGE_BYTES:
        return BatchKind.HUGE
    if queued.length > max(profile.inline_limit, _LARGE_BYTES):
        return BatchKind.LARGE
    return BatchKind.UNANSWERED if queued.unanswered_tries else BatchKind.SMALL


def _has_room(batch: Batch, queued: QueuedChange, profile: Profile) -> bool:
    if batch.kind in (BatchKind.LARGE, BatchKind.HUGE):
        return False
    # An outage costs a change one unanswered try. After a second, it may be the cause, and goes alone.
    if max(queued.unanswered_tries, batch.changes[0].unanswered_tries) > 1:
        return False
    return len(batch.changes) < profile.batch_size and batch.length + queued.length <= _BATCH_BYTES
