"""Choosing which queued changes travel together."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from sandboxmount.remote import Profile
from sandboxmount.vfs.backlog import Ticket
from sandboxmount.vfs.claims import Claims

_BATCH_BYTES = 4 << 20
_LARGE_BYTES = 512 << 10
_HUGE_BYTES = 16 << 20
_SIDE_LANES = 3  # For each kind but SMALL.


class Kind(Enum):
    """Each has lanes of its own, so that what is slow or stuck holds up only its like."""

    SMALL = auto()
    LARGE = auto()
    HUGE = auto()
    UNANSWERED = auto()


@dataclass(eq=False)
class Batch:
    kind: Kind
    tickets: list[Ticket] = field(default_factory=list)
    length: int = 0
    claims: Claims = field(default_factory=Claims)

    def add(self, ticket: Ticket) -> None:
        self.tickets.append(ticket)
        self.length += ticket.length
        self.claims.add(ticket.footprint)


def choose(
    queue: Iterable[Ticket], flying: Collection[Batch], profile: Profile, is_held: Callable[[Ticket], bool]
) -> list[Batch]:
    """Batches for the free lanes. A change may follow one that it depends on only within the same batch."""
    busy = Counter(batch.kind for batch in flying)
    chosen: list[Batch] = []
    latest: dict[Kind, Batch] = {}
    waiting = Claims()  # Of what is ahead, and in none of the chosen batches.
    for ticket in queue:
        kind, footprint = _kind_of(ticket, profile), ticket.footprint
        batch = latest.get(kind)
        if batch and not _has_room(batch, ticket, profile):
            batch = None
        has_lane = batch is not None or busy[kind] < (profile.lanes if kind is Kind.SMALL else _SIDE_LANES)
        if kind is Kind.SMALL and not has_lane:
            break  # Each of those lanes is soon free again, and then the rest of the queue gets its turn.
        if (
            not has_lane
            or ticket.in_flight
            or is_held(ticket)
            or waiting.meet(footprint)
            or any(other is not batch and other.claims.meet(footprint) for other in chosen)
        ):
            waiting.add(footprint)
            continue
        if batch is None:
            batch = latest[kind] = Batch(kind)
            chosen.append(batch)
            busy[kind] += 1
        batch.add(ticket)
    return chosen


def _kind_of(ticket: Ticket, profile: Profile) -> Kind:
    if ticket.length > _HUGE_BYTES:
        return Kind.HUGE
    if ticket.length > max(profile.inline_limit, _LARGE_BYTES):
        return Kind.LARGE
    return Kind.UNANSWERED if ticket.misses else Kind.SMALL


def _has_room(batch: Batch, ticket: Ticket, profile: Profile) -> bool:
    # An outage costs a change one miss. After a second, it may be the cause, and goes alone.
    if batch.kind in (Kind.LARGE, Kind.HUGE) or max(ticket.misses, batch.tickets[0].misses) > 1:
        return False
    return len(batch.tickets) < profile.batch_size and batch.length + ticket.length <= _BATCH_BYTES
