"""A short run of the model on each remote, in each write mode, mounted and not. `make soak` runs it for longer."""

import pytest

from tests.model.machine import run_model
from tests.model.subjects import SUBJECTS, subject_on


@pytest.mark.parametrize(("target", "is_mounted"), SUBJECTS)
def test_random_calls_match_a_local_directory(target, is_mounted):
    with subject_on(target, is_mounted=is_mounted) as subject:
        counts = run_model(subject, examples=8, steps=50, random_seed=target)
    assert counts.total() > 100
