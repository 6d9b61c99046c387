"""A real kernel mount of a sandbox, made by the installed command.

with mounted(box, state, ["--write-back"]) as mount:
    assert mount.cli("sync", mount.path).returncode == 0
"""

import contextlib
import os
import re
import subprocess
import sysconfig
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

from sandboxmount.control import client, mount_table
from tests.harness.environment import offline
from tests.harness.users import myself, run_bounded

SCRIPTS = sysconfig.get_path("scripts")
START_SECONDS = 60
STOP_SECONDS = 10


def is_mounted(path, pid="self"):
    """Ask the kernel's table, so that a stuck daemon cannot hang the caller."""
    return _connection(path, pid) is not None


def _connection(path, pid):
    """The number that the kernel knows the mount at `path` by, or None."""
    escaped = re.sub(r"[ \t\n\\]", lambda found: f"\\{ord(found[0]):03o}", str(path))
    for line in reversed(os.fsdecode(Path(f"/proc/{pid}/mountinfo").read_bytes()).split("\n")[:-1]):
        fields = line.split(" ")
        if fields[4] == escaped:
            return int(fields[2].partition(":")[2])
    return None


class Mount:
    """One mountpoint and its daemon. Caches and unsent changes live under `state`, and outlast a restart."""

    def __init__(self, box, state, options, runtime, user):
        self.box, self.state, self.options, self.user = box, state, list(options), user
        self.path = state / "mnt"
        self.log = state / "daemon.log"
        self.daemon = None
        homes = {f"XDG_{kind}_HOME": str(state / kind.lower()) for kind in ("CACHE", "STATE", "CONFIG", "DATA")}
        search = os.pathsep.join(
            [SCRIPTS, *filter(os.path.isabs, os.get_exec_path(box.env if "PATH" in box.env else None))]
        )
        self.env = offline() | box.env | homes | {"XDG_RUNTIME_DIR": runtime, "PATH": search}
        self.env.pop("NOTIFY_SOCKET", None)

    @property
    def is_mounted(self):
        return is_mounted(self.path, self.user.namespace or "self")

    def log_text(self):
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def check_log(self):
        """Fail if the daemon has logged a traceback."""
        before, found, after = self.log_text().partition("Traceback")
        if found:
            raise AssertionError(f"the daemon logged a traceback:\n{before[-2000:]}{found}{after[:6000]}")

    def launch(self):
        """Start the daemon without waiting for it."""
        command = self.user.command("sandboxmount", self.box.source, self.path, "--foreground", *self.options)
        with self.log.open("ab") as log:
            self.daemon = subprocess.Popen(
                command, env=self.env, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def start(self):
        """Start the daemon, and return once the mount answers."""
        self.launch()
        deadline = time.monotonic() + START_SECONDS
        # After a crash the dead mount is still in the table, so being listed is not enough.
        while not self.is_mounted or self.user.run("stat", "-c%t", "-f", self.path).returncode or not self.is_mounted:
            if self.daemon.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"sandboxmount did not mount:\n{self.log_text()[-4000:]}")
            time.sleep(0.05)

    def stop(self):
        """Send SIGTERM, use force if that is not enough, and return the daemon's exit status."""
        if self.daemon:
            self.daemon.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.daemon.wait(STOP_SECONDS)
            self.crash()
        if self.is_mounted:
            self.user.run("fusermount3", "-uz", self.path)
        return self.daemon and self.daemon.returncode

    def crash(self):
        """`kill -9`, which leaves a dead mount behind."""
        self.daemon.kill()
        try:
            self.daemon.wait(3)
        except subprocess.TimeoutExpired:
            self._abort()
            self.daemon.wait(30)

    def _abort(self):
        """Fail every request in flight, which frees a daemon that is waiting on its own mount."""
        connection = _connection(self.path, self.user.namespace or "self")
        try:
            Path(f"/sys/fs/fuse/connections/{connection}/abort").write_text("1")
        except OSError:
            enter = ["nsenter", f"--target={self.user.namespace}", "--mount"] if self.user.namespace else []
            run_bounded([*enter, "umount", "-cf", self.path])

    def cli(self, *arguments, cwd="/", stdin="", timeout=60):
        """Run `sandboxmount ARGUMENTS…` beside this mount, and return the CompletedProcess, with text."""
        command = self.user.command("env", f"--chdir={cwd}", "sandboxmount", *arguments)
        return run_bounded(command, env=self.env, stdin=stdin, timeout=timeout)

    def ask(self, request):
        """The daemon's answer to "status" or "sync". Starting the command for each poll would keep a core busy."""
        with mock.patch.dict(os.environ, XDG_RUNTIME_DIR=self.env["XDG_RUNTIME_DIR"]):
            return client.ask(mount_table.at(self.path), request)

    def peak_memory(self):
        """The most that the running daemon has had resident, in bytes."""
        status = Path(f"/proc/{self.daemon.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024


@contextlib.contextmanager
def mounted(box, state, options=(), user=None, timeout=300, start=True):
    """Mount `box` at `state`/mnt. After `timeout` seconds the daemon is killed, which frees whatever waits on it.

    With `start=False` the caller mounts it. An exception that leaves the block carries the end of the daemon's log.
    Otherwise, leaving fails if the daemon has logged a traceback.
    """
    user, state = user or myself(), Path(state).resolve()
    # A socket's path is limited to 107 bytes, so the runtime directory cannot go under a test's own.
    with tempfile.TemporaryDirectory(prefix="run-") as runtime:
        mount = Mount(box, state, options, runtime, user)
        mount.path.mkdir(parents=True, exist_ok=True)
        for directory in (state, mount.path, runtime):
            os.chown(directory, user.uid, user.gid)
        watchdog = threading.Timer(timeout, lambda: mount.daemon and mount.crash())
        watchdog.start()
        try:
            if start:
                mount.start()
            try:
                yield mount
            except Exception as error:
                error.add_note(f"--- the daemon's log ---\n{mount.log_text()[-6000:]}")
                raise
        finally:
            watchdog.cancel()
            mount.stop()
        mount.check_log()
