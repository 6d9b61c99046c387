"""The kernel takes a request back if its caller is killed before the daemon has read it."""

import signal
import subprocess
import sys

from tests.daemon.support import status_of
from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.waiting import wait_for

# The real command. Once a file exists, the next caller is killed between the wait for its request and the read.
DAEMON = """
import os, select, signal, sys
from sandboxmount import cli
from sandboxmount.fuse.request_loop import RequestWait

caller, armed, real_wait = int(sys.argv.pop(1)), sys.argv.pop(1), RequestWait.wait_readable

async def wait_readable(self, descriptor):
    global caller
    await real_wait(self, descriptor)
    if caller and os.path.exists(armed):
        ended = os.pidfd_open(caller)
        os.kill(caller, signal.SIGKILL)
        select.select([ended], [], [])
        caller = None

RequestWait.wait_readable = wait_readable
cli.main()
"""


def test_the_daemon_goes_on_with_no_other_request_to_wake_it(tmp_path):
    (backing := tmp_path / "files").mkdir()
    (backing / "f").write_text("text")
    with (
        sandbox("local", backing) as box,
        mounted(box, tmp_path / "state", timeout=100, start=False) as mount,
        subprocess.Popen(["sh", "-c", 'read go && test -e "$0"', mount.path / "f"], stdin=subprocess.PIPE) as caller,
        mount.log.open("w") as log,
    ):
        arguments = [
            str(caller.pid),
            armed := tmp_path / "armed",
            box.source,
            mount.path,
            "--foreground",
            "--no-events",
        ]
        mount.daemon = subprocess.Popen([sys.executable, "-c", DAEMON, *arguments], env=mount.env, stderr=log)
        wait_for(lambda: "mounted local:" in mount.log_text())
        status_of(mount)  # By its answer, the daemon has read the kernel's first request.
        armed.touch()
        caller.communicate(b"\n", timeout=30)
        assert caller.returncode == -signal.SIGKILL
        assert status_of(mount)["error"] is None
        assert (mount.path / "f").read_text() == "text"
