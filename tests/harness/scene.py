"""What a test on a real mount is handed: a sandbox, its mount, and a shell to work in."""

import contextlib
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.harness.mounts import Mount, mounted
from tests.harness.sandboxes import Sandbox
from tests.harness.users import run_bounded
from tests.harness.waiting import wait_for

SHELL_FUNCTIONS = """
settle() { sync "$M"; }             # Until nothing is unsent.
fresh() { sleep 1.5; }              # Past the default --ttl.
fails() { if "$@"; then echo "should have failed: $*" >&2; exit 1; fi; }
soon() { for _ in $(seq 50); do "$@" && return; sleep 0.1; done; "$@"; }
holds() { test "$(cat "$1")" = "$2"; }
"""
GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.invalid" for role in ("AUTHOR", "COMMITTER")},
}


@dataclass
class Scene:
    box: Sandbox
    mount: Mount
    scratch: Path
    directory: str = ""  # Where scripts run, below the root of the mount.

    def sh(self, script, timeout=120):
        """Run `script` in the mount with `bash -e`, so that every command is an assertion, and return its output.

        $M is the mount, $R the working directory reached directly, $W its path in the sandbox, and $T
        scratch space. $SOURCE and $OPTIONS are the mount's arguments.
        """
        names = {"M": self.mount.path, "T": self.scratch}
        names |= {"R": self.box.backing / self.directory, "W": Path(self.box.root, self.directory)}
        names |= {"SOURCE": self.box.source, "OPTIONS": " ".join(self.mount.options), "LC_ALL": "C"}
        if self.box.link:
            names["LINK_PID"] = self.box.link.pid
        env = self.mount.env | GIT | {name: str(value) for name, value in names.items()}
        script = f'{SHELL_FUNCTIONS}\ncd "$M/{self.directory}"; set -x\n{script}'
        done = run_bounded(["bash", "-ec", script], env, timeout)
        if done.returncode:
            raise AssertionError(f"exit status {done.returncode}\n{done.stderr[-3000:]}")
        return done.stdout

    def eventually(self, script, seconds=30):
        deadline = time.monotonic() + seconds
        while True:
            try:
                return self.sh(script, timeout=seconds)
            except AssertionError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def wait_until_live(self):
        def is_live():
            os.listdir(self.mount.path)
            return self.mount.ask("status")["freshness"] == "live"

        wait_for(is_live)


@contextlib.contextmanager
def scene_of(box, *options):
    """A real mount, which must outlive the block and log no traceback."""
    with (
        tempfile.TemporaryDirectory() as state,
        tempfile.TemporaryDirectory() as scratch,
        mounted(box, state, options, timeout=100) as mount,
    ):
        yield Scene(box, mount, Path(scratch))
        assert mount.daemon.poll() is None
