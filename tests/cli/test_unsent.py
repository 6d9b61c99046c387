"""`unsent`, and how `sync`, `status` and `unmount` report what was not delivered."""

import contextlib
import json
import os
import pty
import subprocess

from tests.daemon.support import park, refused, shell, status_of, succeeds
from tests.harness.waiting import wait_for


def listed(mount):
    return [(each["number"], each["path"]) for each in json.loads(succeeds(mount.cli("unsent", "list", "--json")))]


def test_parked_changes_are_handled_with_no_mount(local):
    root, out = local.box.root, local.state / "out"
    assert succeeds(local.cli("unsent", "list")) == "Nothing is unsent.\n"
    park(local, {"[red]a\x1b": b"A", "b": b"B", "no/c": b"C"})
    park(local, {"d": b"D"}, root="/elsewhere")
    table = succeeds(local.cli("unsent", "list"))
    assert f"{root}/[red]a\\x1b" in table
    assert "parked: No space left on device" in table
    refused(local.cli("unsent", "retry"), 2, "--source", "local:/elsewhere")
    refused(local.cli("unsent", "discard"), 2, "--all")
    succeeds(local.cli("unsent", "discard", "--all", "--source", "local:/elsewhere/"))
    refused(local.cli("unsent", "discard", "1", "9"), 2, "no change 9")
    succeeds(local.cli("unsent", "export", out, "2"))
    assert [(path.name, path.read_text()) for path in (out / "files").rglob("*") if path.is_file()] == [("b", "B")]
    succeeds(local.cli("unsent", "retry", "2"))
    assert [(path.name, path.read_text()) for path in local.box.backing.iterdir()] == [("b", "B")]
    assert local.cli("unsent", "retry", "3").returncode == 7
    assert listed(local) == [(1, f"{root}/[red]a\x1b"), (3, f"{root}/no/c")]


def test_parked_changes_are_reported_and_handled_beside_a_mount(local):
    park(local, {"a": b"A", "b": b"B", "c": b"C"})
    local.start()
    assert status_of(local)["parked"] == 3
    assert "3 changes" in succeeds(local.cli("status", local.path))
    refused(local.cli("sync", local.path), 7, "3 changes", "unsent list")
    succeeds(local.cli("unsent", "retry", "1"))
    succeeds(local.cli("unsent", "discard", "2"))
    assert shell(local, "ls; cat a") == "a\nA"
    refused(local.cli("unmount", local.path), 7, "unmounted, but 1 change ")
    assert f"but there is for {local.box.source}" in succeeds(local.cli("unsent", "list", "--source", "local:/typo"))
    assert not local.is_mounted
    assert listed(local) == [(3, f"{local.box.root}/c")]


def test_changes_kept_through_an_outage_can_be_exported_and_delivered(place):
    mount = place("daytona", "--write-back", "--timeout=6", "--ttl=60")  # `sync` must start within the timeout.
    mount.start()
    wait_for(lambda: mount.ask("status")["freshness"] == "live")  # A watch that began later would expire the listing.
    shell(mount, "sandboxmount refresh .; ls")
    with mount.box.link.down():
        shell(mount, "echo kept >tmp; mv tmp f")
        assert "Delivering" in on_a_terminal(mount, "sync", mount.path)
        refused(mount.cli("unmount", mount.path), 5, "cannot deliver", "--keep")
        assert mount.is_mounted
        refused(mount.cli("unsent", "discard", "--all"), 1, "still delivering")
        refused(mount.cli("unmount", "--keep", mount.path), 0, "kept")
        assert mount.daemon.wait(10) == 0
        succeeds(mount.cli("unsent", "export", mount.state / "out"))
        assert (mount.state / "out/files/workspace/f").read_text() == "kept\n"
    succeeds(mount.cli("unsent", "retry"))
    assert [(path.name, path.read_text()) for path in mount.box.backing.iterdir()] == [("f", "kept\n")]
    assert listed(mount) == []


def on_a_terminal(mount, *arguments):
    ours, theirs = pty.openpty()
    command, shown = ["sandboxmount", *arguments], b""
    with subprocess.Popen(command, env=mount.env | {"TERM": "xterm"}, stderr=theirs), open(ours, "rb", 0) as terminal:
        os.close(theirs)
        with contextlib.suppress(OSError):  # How a terminal ends.
            while True:
                shown += terminal.read(4096)
    return shown.decode()
