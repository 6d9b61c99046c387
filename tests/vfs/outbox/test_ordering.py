"""Random queues, delivered in random order of completion: related changes keep theirs."""

import itertools
import random

import pytest

from sandboxmount.remote import Change, Op, Profile, User, paths
from sandboxmount.vfs.outbox import ChangeState, JournalRow, QueuedChange
from sandboxmount.vfs.outbox.ordering import choose_batches
from tests.harness.workspaces import MIB

PATHS = [
    b"/" + b"/".join(names) for depth in (1, 2, 3) for names in itertools.product([b"a", b"b", b"c"], repeat=depth)
]


def random_change(rng, number):
    if rng.random() < 0.2:
        change = Change(Op.RENAME, rng.choice(PATHS), destination=rng.choice(PATHS))
    else:
        change = Change(Op.WRITE, rng.choice(PATHS), extents=((0, rng.choice([1, 1, 1, MIB // 2, MIB, 20 * MIB])),))
    row = JournalRow(number, change, file=rng.randrange(1, 40))
    return QueuedChange(row, is_waited=False, unanswered_tries=rng.choice([0, 0, 0, 1, 2]))


def are_related(one, other):
    pairs = itertools.product(one.change.paths, other.change.paths)
    return one.file == other.file or any(paths.within(a, b) or paths.within(b, a) for a, b in pairs)


@pytest.mark.parametrize("batch_size", [1, 4, 256])
def test_a_change_never_passes_or_races_a_related_one(batch_size):
    rng = random.Random(batch_size)
    profile = Profile("batched", b"/", User(0, 0), b"/tmp", MIB // 2, batch_size, lanes=3)
    for _ in range(30):
        queue, sending = [random_change(rng, number) for number in range(40)], []
        while queue:
            for batch in choose_batches(queue, sending, profile, is_held=lambda queued: False):
                assert len(batch.changes) <= batch_size
                for position, queued in enumerate(batch.changes):
                    ahead = set(queue[: queue.index(queued)]).difference(batch.changes[:position])
                    assert queued.state is not ChangeState.SENDING
                    assert not any(are_related(queued.row, other.row) for other in ahead)
                    queued.state = ChangeState.SENDING
                sending.append(batch)
            landed = sending.pop(rng.randrange(len(sending)))
            queue = [queued for queued in queue if queued not in landed.changes]
