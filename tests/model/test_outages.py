"""A short run of the model for `--offline`. `make soak` runs it for longer."""

import pytest

from tests.model.outages import REFUSED, run_sequences


@pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])
def test_random_calls_match_a_local_directory_across_outages_and_remounts(direct):
    counts = run_sequences(range(12), direct=direct)
    assert min(counts[event] for event in ("link down", "replies lost", "kill", "unmount")) > 0
    assert counts[REFUSED] < counts["offline calls"] / 10
