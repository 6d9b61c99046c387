"""A short run of the models of outages. `make soak` runs them for longer."""

import pytest

from tests.model.outages import REFUSED, Sequence, run_sequences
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


@pytest.mark.parametrize(
    ("seed", "kind", "direct"),
    [
        pytest.param("0 692", Sequence, False, id="an exchange that a listing shows before its reply"),
        pytest.param(
            "0 718", WaitingSequence, False, id="an open file that a retried append makes, and is renamed over"
        ),
        pytest.param("0 830", WaitingSequence, False, id="an open file that a retried append makes, and is moved"),
        pytest.param("0 1089", Sequence, True, id="a write after a redating that an earlier mount left unsent"),
    ],
)
def test_rare_sequences(seed, kind, direct):
    assert run_sequences([seed], direct=direct, kind=kind)["link down"] > 0
