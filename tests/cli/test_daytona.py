"""What the commands make of a Daytona sandbox that is hard to find, or that cannot be mounted."""

from tests.daemon.support import status_of, succeeds
from tests.harness.sandboxes import IDS


def test_a_name_that_has_no_label_mounts(place):
    mount = place("daytona", extra=[f"--unlabelled={IDS['daytona']}"])
    succeeds(mount.cli("daytona:standin:/workspace", mount.path))
    assert status_of(mount)["sandbox"] == mount.box.id
    succeeds(mount.cli("unmount", mount.path))


def test_a_missing_terminal_route_is_named(place):
    mount = place("daytona0")
    mount.box.control(has_terminals=False)
    done = mount.cli(mount.box.source, mount.path)
    assert done.returncode == 5
    (line,) = done.stderr.splitlines()
    assert "404 for /process/pty/create-connect" in line
    assert mount.box.requests()["GET /process/pty/create-connect"] <= 3
