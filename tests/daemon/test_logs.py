"""A background mount's log file."""

import contextlib
import logging
from pathlib import Path

import pytest

from sandboxmount.daemon.process import logs


@pytest.fixture
def log_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    root, ours = logging.getLogger(), logging.getLogger("sandboxmount")
    level = ours.level
    path = logs.log_to_file(Path("/mnt/a b"), logging.DEBUG)
    with contextlib.closing(root.handlers[-1]) as handler:
        yield path
        root.removeHandler(handler)
    ours.setLevel(level)
    logging.captureWarnings(False)


def test_the_log_is_bounded_private_and_escaped(log_file):
    for _ in range(40):
        logging.getLogger("sandboxmount.vfs").warning("%s", "x" * 100_000)
    logging.getLogger("sandboxmount.vfs").debug("parked %s", "a\x1b[2J\nb")
    logging.getLogger("some.sdk").debug("Authorization: secret")
    parts = list(log_file.parent.iterdir())
    assert [(part.stat().st_size <= 1 << 20, part.stat().st_mode & 0o777) for part in parts] == [(True, 0o600)] * 2
    assert log_file.read_text().endswith("debug: parked a\\x1b[2J\\nb\n")
