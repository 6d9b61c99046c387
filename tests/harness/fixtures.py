"""Fixtures that several packages import into their conftest.py."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

from tests.harness.sandboxes import sandbox


@pytest.fixture
def make_box():
    """Call it for an empty sandbox behind a real provider. The other arguments go to the stand-in."""
    with contextlib.ExitStack() as stack:

        def make(provider, *extra, **options):
            backing = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            backing.chmod(0o777)
            return stack.enter_context(sandbox(provider, backing, extra=extra, **options))

        yield make


@pytest.fixture
def python3(tmp_path, monkeypatch):
    """Makes a shell command the local sandbox's python3."""
    programs = tmp_path / "bin"
    programs.mkdir()
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")

    def install(command):
        (programs / "python3").write_text(f"#!/bin/sh\n{command}\n")
        (programs / "python3").chmod(0o755)

    return install
