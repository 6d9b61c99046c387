"""A command on a terminal of its own, as a person would run it."""

import contextlib
import os
import select
import subprocess
import termios
import time


class Console:
    def __init__(self):
        self._ours, self.theirs = os.openpty()
        self._unread = b""
        self.program = None
        self.resize(31, 97)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._ours, (rows, columns))

    def modes(self):
        return termios.tcgetattr(self.theirs)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def expect(self, text, seconds=60):
        deadline = time.monotonic() + seconds
        while text.encode() not in self._unread:
            assert select.select([self._ours], [], [], max(0, deadline - time.monotonic()))[0], self._unread[-1000:]
            self._unread += os.read(self._ours, 1 << 16)
        self._unread = self._unread.partition(text.encode())[2]

    def wait(self, seconds=60):
        """The exit status. The screen is read meanwhile, or the program could be waiting to write to it."""
        deadline = time.monotonic() + seconds
        while self.program.poll() is None:
            assert time.monotonic() < deadline, self._unread[-1000:]
            if select.select([self._ours], [], [], 0.02)[0]:
                self._unread += os.read(self._ours, 1 << 16)
        return self.program.returncode

    def close(self):
        os.close(self._ours)
        os.close(self.theirs)


@contextlib.contextmanager
def on_terminal(mount, *arguments, term="xterm"):
    """Run `sandboxmount ARGUMENTS…` in the mount. If it has ended with the block, the terminal must be as it was."""
    with contextlib.closing(Console()) as console:
        before = console.modes()
        command = ["setsid", "--ctty", "env", f"--chdir={mount.path}", "sandboxmount", *arguments]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), console.theirs)
        with subprocess.Popen(command, env=mount.env | {"TERM": term}, **streams) as console.program:
            try:
                yield console
                assert console.program.poll() is None or console.modes() == before
            finally:
                console.program.kill()
