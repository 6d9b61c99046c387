"""A few seconds of the load that `make soak` keeps up for minutes."""

import pytest

from tests.soak.load import MIB, Report, Usage, run_load


@pytest.mark.parametrize("target", ["modal", "daytona-writeback"])
def test_parallel_clients_lose_nothing_through_resets(target):
    report = run_load(target, clients=16, seconds=4, reset_every=1.5)
    assert report.steps > 16
    assert report.resets


def test_a_leak_is_told_from_a_warm_up():
    cold, warm = Usage(50 * MIB, 10, 0, 0), Usage(150 * MIB, 40, 32 * MIB, MIB)
    assert Report(1, 1, [cold, warm, warm]).still_growing() == []
    assert Report(1, 1, [cold, warm, warm._replace(descriptors=90)]).still_growing() == ["descriptors"]
