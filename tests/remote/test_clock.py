"""Deadlines on the sandbox's clock."""

import itertools
import math
import time

import pytest

from sandboxmount.remote.clock import Clock


@pytest.mark.parametrize("ahead", [-1e6, 0, 1e9])
def test_the_closest_bound_stands_until_it_is_contradicted(ahead):
    clock = Clock()
    clock.observe(10.5 + ahead, sent_at=10, received_at=11)
    assert clock.in_sandbox(30) == 29.5 + ahead
    clock.observe(12 + ahead, sent_at=12, received_at=20)  # Slow, so it says less.
    assert clock.in_sandbox(30) == 29.5 + ahead
    clock.observe(21 + ahead - 100, sent_at=21, received_at=22)  # Their clock was set back.
    assert clock.in_sandbox(30) == 29 + ahead - 100


@pytest.mark.parametrize("resolution", [0, 1])
def test_a_request_is_accepted_in_time_and_refused_beyond_the_stated_error(resolution):
    round_trip, fractions = 0.04, [number / 16 for number in range(16)]
    for ahead, read_after, deadline in itertools.product(fractions, (0, 0.02, round_trip), fractions):

        def reading(moment, ahead=ahead):
            return math.floor(moment + 1000 + ahead) if resolution else moment + 1000 + ahead

        clock = Clock(resolution)
        clock.observe(reading(read_after), sent_at=0, received_at=round_trip)
        limit = clock.in_sandbox(30 + deadline)
        assert reading(30 + deadline - round_trip - 0.001) < limit
        assert reading(30 + deadline + clock.deadline_error + 0.001) > limit


@pytest.mark.remotes("python", "coreutils", "busybox")
async def test_each_remote_states_its_error(site, remote_kind):
    assert site.remote.profile.deadline_error == (2 if remote_kind.startswith("busybox") else 0)


@pytest.mark.parametrize("resolution", [0, 1])
@pytest.mark.parametrize("true_time", [1000.0, 1000.5, 1000.99])
def test_the_latest_time_is_never_early(true_time, resolution):
    clock = Clock(resolution)
    clock.observe(math.floor(true_time) if resolution else true_time, sent_at=10, received_at=10.25)
    assert true_time + 5 <= clock.latest_ns(15) / 1e9 <= true_time + 5 + resolution


@pytest.mark.parametrize("ahead", [-3600, 0, 3600])
def test_this_machines_times_are_translated_only_if_the_clocks_differ(ahead):
    clock = Clock()
    clock.observe(time.time() + ahead - 1, sent_at=10, received_at=14)
    error = clock.translate_ns(10**18) - 10**18 - ahead * 10**9
    assert -4 * 10**9 < error <= 0 if ahead else error == 0
