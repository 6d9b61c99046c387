"""A running `lock_caller`, and what the kernel says of it."""

import json
import math
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.model import lock_caller

REPLY_SECONDS = 30


class Held(NamedTuple):
    kind: str  # FLOCK, POSIX or OFDLCK.
    mode: str  # READ or WRITE.
    start: int
    end: float  # Inclusive, and infinite for a lock that reaches to the end of the file.


def last_byte(start, length):
    return start + length - 1 if length else math.inf


class Caller:
    def __init__(self, directory):
        # The directory is entered after exec, since Popen itself would hang on a stuck mount.
        command = ["env", f"--chdir={directory}", sys.executable, "-IS", lock_caller.__file__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.pid = self._process.pid

    def call(self, *call):
        self.send(*call)
        return self.result()

    def send(self, *call):
        self._process.stdin.write(json.dumps(call).encode() + b"\n")

    def has_result(self, seconds=0):
        poller = select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        return bool(poller.poll(seconds * 1000))

    def result(self):
        assert self.has_result(REPLY_SECONDS), f"the call has not returned after {REPLY_SECONDS} s"
        return json.loads(self._process.stdout.readline())

    def is_waiting(self):
        """Whether the call that was sent sleeps in the kernel.

        Whatever wakes a process marks it as running at once, so on a local disk this answer needs no pause.
        """
        deadline = time.monotonic() + REPLY_SECONDS
        while Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")[2][0] != "S" and not self.has_result():
            assert time.monotonic() < deadline, "the call neither returns nor sleeps"
            time.sleep(0.001)
        return not self.has_result()

    def locks(self, descriptor):
        """Those that were taken through this descriptor's open file. It works only on a local disk."""
        lines = Path(f"/proc/{self.pid}/fdinfo/{descriptor}").read_text().splitlines()
        rows = [line.split() for line in lines if line.startswith("lock:")]
        return [Held(row[2], row[4], int(row[7]), math.inf if row[8] == "EOF" else int(row[8])) for row in rows]

    def interrupt(self):
        self._process.send_signal(signal.SIGUSR1)

    def kill(self):
        self._process.kill()
        self._process.stdin.close()
        self._process.stdout.close()
        self._process.wait(REPLY_SECONDS)
