import os

import pytest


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
