"""The control socket, and who may use it."""

import contextlib
import json
import logging
import os
import socket
from pathlib import Path

import pytest

from sandboxmount.daemon import logs, protocol
from tests.daemon.support import refused, status_of, succeeds
from tests.harness.mounts import mounted
from tests.harness.users import ordinary_user


def exchange(mount, data):
    """Every message that the daemon sends in answer, apart from progress."""
    (path,) = Path(mount.env["XDG_RUNTIME_DIR"], "sandboxmount").iterdir()
    with socket.socket(socket.AF_UNIX) as connection, protocol.short_address(path) as address:
        connection.settimeout(30)
        connection.connect(address)
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as lines:
            return [message for message in map(json.loads, lines) if "progress" not in message]


def test_bad_requests_do_not_harm_the_mount_and_a_long_runtime_path_works(local):
    (runtime := Path(local.env["XDG_RUNTIME_DIR"], "long" * 40)).mkdir(mode=0o700)
    local.env["XDG_RUNTIME_DIR"] = str(runtime)
    local.start()
    status_of(local)
    for data in (b"", b"{", b"\xff\n", b"[]\n", b"[" * 100_000 + b"\n"):
        assert exchange(local, data) == []
    for request in ({}, {"request": "newer", "arguments": {}}, {"request": "sync", "arguments": {"newer": 1}}):
        (reply,) = exchange(local, protocol.encode(request))
        assert "another release" in reply["error"]
    assert status_of(local)["link"] == "up"
    assert "Traceback" not in local.log_text()


def test_a_mount_is_private_and_allow_other_needs_permission(local):
    with ordinary_user() as user:
        (files := user.home / "files").mkdir()
        os.chown(files, user.uid, user.gid)
        with mounted(local.box, user.home / "state", user=user, start=False) as mount:
            mount.env.pop("TMPDIR")
            succeeds(mount.cli(f"local:{files}", mount.path))
            if user.namespace:  # Only root can play a second user, or choose what fuse.conf says.
                other = user.neighbour()
                assert "Permission denied" in other.run("ls", mount.path).stderr
                refused(other.run("sandboxmount", "sync", mount.path, env=mount.env), 2, f"user {user.uid}")
                refused(mount.cli(f"local:{files}", mount.path, "-o", "allow_other"), 2, "user_allow_other")
            succeeds(mount.cli("unmount", mount.path))
            assert not mount.is_mounted


def test_a_peer_is_known_by_its_user(monkeypatch):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert protocol.peer_is_us(ours.fileno())
        other = os.geteuid() + 1
        monkeypatch.setattr(os, "geteuid", lambda: other)
        assert not protocol.peer_is_us(ours.fileno())


@pytest.fixture
def log_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    root, ours = logging.getLogger(), logging.getLogger("sandboxmount")
    level = ours.level
    path = logs.to_file(Path("/mnt/a b"), logging.DEBUG)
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
