"""The control socket, and who may use it."""

import contextlib
import json
import os
import socket
from pathlib import Path

from sandboxmount.control import protocol
from tests.daemon.support import refused, state_directory, status_of, succeeds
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
    others = [
        ("newer", {"protocol": protocol.VERSION}),
        ("sync", {"newer": 1}),
        ("status", {"protocol": 1}),
        ("status", {}),
    ]
    for request in ({}, *({"request": name, "arguments": arguments} for name, arguments in others)):
        (reply,) = exchange(local, protocol.encode(request))
        assert "another release" in reply["error"]
    assert status_of(local)["link"] == "up"


@contextlib.contextmanager
def as_ordinary_user(box, user_allow_other):
    """A user's own mountpoint, and a source of theirs that holds `open` and `closed`."""
    with ordinary_user(user_allow_other) as user, mounted(box, user.home / "state", user=user, start=False) as mount:
        del mount.env["TMPDIR"]
        script = 'mkdir "$0"; cd "$0"; echo a >open; echo b >closed; chmod 755 .; chmod 644 open; chmod 600 closed'
        succeeds(user.run("sh", "-ec", script, user.home / "files"))
        yield user, mount, f"local:{user.home}/files"


def test_an_ordinary_users_mount_is_closed_to_others(local):
    with as_ordinary_user(local.box, False) as (user, mount, source):
        succeeds(mount.cli(source, mount.path))
        assert succeeds(user.run("cat", mount.path / "closed")) == "b\n"
        if user.namespace:  # Only root can play a second user, or choose what fuse.conf says.
            other = user.neighbour()
            assert "Permission denied" in other.run("cat", mount.path / "open").stderr
            refused(other.run("sandboxmount", "sync", mount.path, env=mount.env), 2, f"user {user.uid}")
            refused(mount.cli(source, mount.path, "-o", "allow_other"), 2, "user_allow_other")
        succeeds(mount.cli("unmount", mount.path))
        assert not mount.is_mounted


if os.geteuid() == 0:  # Only root can play a second user.

    def test_allow_other_opens_the_mount_by_its_mode_bits_and_nothing_else(local):
        with as_ordinary_user(local.box, True) as (user, mount, source):
            succeeds(mount.cli(source, mount.path, "-o", "allow_other,idmap=none"))
            other = user.neighbour()
            assert succeeds(other.run("cat", mount.path / "open")) == "a\n"
            assert "Permission denied" in other.run("cat", mount.path / "closed").stderr
            assert "Permission denied" in other.run("touch", mount.path / "new").stderr
            for private in (state_directory(mount), mount.state / "cache" / "sandboxmount"):
                assert "Permission denied" in other.run("ls", private).stderr
            # No mode keeps root from the socket, so this is the daemon's own check.
            with contextlib.suppress(ConnectionError):
                assert exchange(mount, protocol.encode({"request": "status", "arguments": {}})) == []
            succeeds(mount.cli("unmount", mount.path))
