"""A short run of the models of outages. `make soak` runs them for longer."""

import pytest

from tests.model.outages import REFUSED, run_sequences
from tests.model.waiting import WaitingSequence


@pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])
def test_random_calls_match_a_local_directory_across_outages_and_remounts(direct):
    counts = run_sequences(range(12), direct=direct)
    assert min(counts[event] for event in ("link down", "replies lost", "kill", "unmount")) > 0
    assert counts[REFUSED] < counts["offline calls"] / 10


@pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])
def test_with_default_options_no_byte_of_an_open_file_is_lost_in_an_outage(direct):
    counts = run_sequences(range(12), direct=direct, kind=WaitingSequence)
    assert min(counts[event] for event in ("link down", "parked", "rename", "close", REFUSED)) > 0
