"""A short run of the model of locks. `make soak` runs it for longer."""

import pytest

from tests.model.locks import EVENTS, compare_locks, compare_on_a_mount, make_files


@pytest.mark.parametrize("target", ["modal", "ssh-writeback"])
def test_random_lock_calls_on_both_sides_match_a_local_directory(target):
    counts = compare_on_a_mount(target, [target], steps=400)
    assert min(counts[event] for event in EVENTS) > 0


def test_a_local_directory_passes(tmp_path):
    make_files(tmp_path)
    counts = compare_locks(tmp_path, tmp_path, lambda: None, seed="local", steps=400)
    assert min(counts[event] for event in EVENTS) > 0


def test_locks_that_do_not_cross_are_caught():
    with pytest.raises(AssertionError, match=r"it gave|it reported|should still wait"):
        compare_on_a_mount("local", ["local"], steps=400, options=["--locks=local"])
