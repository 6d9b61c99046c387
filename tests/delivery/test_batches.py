"""Random queues, delivered in random order of completion: related changes keep theirs."""

import itertools
import random

import pytest

from sandboxmount.remote import Change, Op, Profile, User, paths
from sandboxmount.vfs import JournalRow, batches
from sandboxmount.vfs.backlog import Ticket
from tests.delivery.support import MIB

PATHS = [
    b"/" + b"/".join(names) for depth in (1, 2, 3) for names in itertools.product([b"a", b"b", b"c"], repeat=depth)
]


def random_ticket(rng, number):
    if rng.random() < 0.2:
        change = Change(Op.RENAME, rng.choice(PATHS), destination=rng.choice(PATHS))
    else:
        change = Change(Op.WRITE, rng.choice(PATHS), extents=((0, rng.choice([1, 1, 1, MIB // 2, MIB, 20 * MIB])),))
    return Ticket(
        JournalRow(number, change, file=rng.randrange(1, 40)), waited=False, misses=rng.choice([0, 0, 0, 1, 2])
    )


def are_related(one, other):
    pairs = itertools.product(one.change.paths, other.change.paths)
    return one.file == other.file or any(paths.within(a, b) or paths.within(b, a) for a, b in pairs)


@pytest.mark.parametrize("batch_size", [1, 4, 256])
def test_a_change_never_passes_or_races_a_related_one(batch_size):
    rng = random.Random(batch_size)
    profile = Profile("batched", b"/", User(0, 0), b"/tmp", MIB // 2, batch_size, lanes=3)
    for _ in range(30):
        queue, flying = [random_ticket(rng, number) for number in range(40)], []
        while queue:
            for batch in batches.choose(queue, flying, profile, is_held=lambda ticket: False):
                assert len(batch.tickets) <= batch_size
                for position, ticket in enumerate(batch.tickets):
                    ahead = set(queue[: queue.index(ticket)]).difference(batch.tickets[:position])
                    assert not ticket.in_flight
                    assert not any(are_related(ticket.record, other.record) for other in ahead)
                    ticket.in_flight = True
                flying.append(batch)
            landed = flying.pop(rng.randrange(len(flying)))
            queue = [ticket for ticket in queue if ticket not in landed.tickets]
