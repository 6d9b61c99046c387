"""Marks that several test packages use."""

import os

import pytest

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk or change user")
both_remotes = pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])
