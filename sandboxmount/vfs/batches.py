"""Choosing which queued changes travel together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from sandboxmount.remote import Profile
from sandboxmount.vfs.backlog import Ticket
from sandboxmount.vfs.claims import Claims

_BATCH_BYTES = 4 << 20
_LARGE_BYTES = 512 << 10
_LARGE_LANES = 3


@dataclass(eq=False)
class Batch:
    is_large: bool = False  # One write, on a lane of its own so that it delays nothing else.
    tickets: list[Ticket] = field(default_factory=list)
    length: int = 0


def choose(
    queue: Iterable[Ticket], flying: set[Batch], profile: Profile, is_held: Callable[[Ticket], bool]
) -> list[Batch]:
    """Batches for the free lanes. A change may follow one that it depends on only within the same batch."""
    large_lanes = _LARGE_LANES - sum(batch.is_large for batch in flying)
    small_lanes = profile.lanes - sum(not batch.is_large for batch in flying)
    chosen: list[Batch] = []
    batch = Batch()
    ahead, in_batch = Claims(), Claims()
    for ticket in queue:
        footprint, length = ticket.footprint, ticket.record.change.length
        is_large = length > max(profile.inline_limit, _LARGE_BYTES)
        if batch.tickets and not is_large and _is_full(batch, length, profile):
            for member in batch.tickets:
                ahead.add(member.footprint)
            chosen.append(batch)
            batch, in_batch, small_lanes = Batch(), Claims(), small_lanes - 1
        if not small_lanes:
            break  # Each of those lanes is soon free again, and then the rest of the queue gets its turn.
        if ticket.in_flight or is_held(ticket) or ahead.meet(footprint):
            ahead.add(footprint)
        elif is_large:
            if large_lanes and not in_batch.meet(footprint):
                chosen.append(Batch(is_large=True, tickets=[ticket]))
                large_lanes -= 1
            ahead.add(footprint)
        else:
            batch.tickets.append(ticket)
            batch.length += length
            in_batch.add(footprint)
    return [*chosen, batch] if batch.tickets else chosen


def _is_full(batch: Batch, more: int, profile: Profile) -> bool:
    return len(batch.tickets) >= profile.batch_size or batch.length + more > _BATCH_BYTES
