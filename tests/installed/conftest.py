"""One container serves all of these tests, so they run one at a time: `make test-package`."""

import contextlib
import re
import tempfile
from pathlib import Path

import pytest

from tests.installed.machine import HOME, eventually, installed


class Place:
    """A directory of the host `box`, and the user's mountpoint for it."""

    def __init__(self, machine, name):
        self._machine = machine
        self.remote, self.path = f"/home/box/{name}", f"{HOME}/{name}"
        self.source, self.unit = f"ssh:box:{self.remote}", None
        self.files = machine.files / self.remote[1:]
        machine.root('install -d -o box -g box "$1"; install -d -o user -g user -m 750 "$2"', self.remote, self.path)

    def enable(self, options="", before=""):
        said = self._machine.user(f"{before}\nsandboxmount enable {self.source} {self.path} {options}")
        self.unit = re.search(r"sandboxmount@[\w-]+\.service", said)[0]
        return said

    def show(self, name):
        return self._machine.user(f"systemctl --user show --value -p {name} {self.unit}")

    def is_mounted(self):
        return "fuse.sandboxmount" in self._machine.user(f"grep -F ' {self.path} ' /proc/mounts", code=None)

    def wait_until_active(self):
        eventually(lambda: self.show("ActiveState") == "active")
        assert self.is_mounted()

    @contextlib.contextmanager
    def outage_with_a_change(self):
        """The file is opened first, since a lookup in an outage might wait for the sandbox."""
        self._machine.user(f"""
            mkfifo opened cut saved
            (exec 3>{self.path}/f; echo >opened; read <cut; echo unsent >&3; exec 3>&-; echo >saved) &>/dev/null &
            read <opened
        """)
        with self._machine.outage():
            self._machine.user("echo >cut; read <saved; rm opened cut saved")
            assert (self.files / "f").read_text() != "unsent\n"
            yield

    def assert_refuses_writes(self):
        assert not self.is_mounted()
        assert "Permission denied" in self._machine.user(f"echo lost >{self.path}/lost", code=1)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "installed":
            item.add_marker(pytest.mark.timeout(900))  # The first one waits for the package and the root to be built.


@pytest.fixture(scope="session")
def machine():
    # Podman refuses a run directory whose path is over 50 characters, as one of pytest's can be.
    with tempfile.TemporaryDirectory(prefix="machine-", dir="/tmp") as directory, installed(Path(directory)) as machine:
        yield machine


@pytest.fixture
def place(machine, request):
    yield Place(machine, request.node.originalname[5:25])
    print(machine.root("journalctl --no-pager -n 60 -t sandboxmount -t env -t systemd"))
    machine.user("""
        systemctl --user stop 'sandboxmount@*'
        systemctl --user unset-environment SSH_AUTH_SOCK
        rm -rf ~/.config/sandboxmount ~/.config/systemd
        systemctl --user daemon-reload
        systemctl --user reset-failed
    """)
