"""Marks that several test packages use."""

import os

import pytest

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk or change user")
