"""Child processes that take orders as `tests.standins.control` describes."""

import contextlib
import json
import select
import socket
import subprocess
import threading
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
REPLY_SECONDS = 60


def listen():
    """A loopback socket for a child to inherit, so that no parallel test can take its port in between."""
    return socket.create_server(("127.0.0.1", 0), backlog=1024)


class Server:
    def __init__(self, process):
        self.process = process
        self._turn = threading.Lock()
        self.greeting = self._read()

    def order(self, **order):
        with self._turn:
            self.process.stdin.write(json.dumps(order).encode() + b"\n")
            self.process.stdin.flush()
            return self._read()

    def _read(self):
        poller = select.poll()
        poller.register(self.process.stdout, select.POLLIN)
        line = self.process.stdout.readline() if poller.poll(REPLY_SECONDS * 1000) else b""
        if not line:
            raise RuntimeError(f"no answer (its stderr says why) from {' '.join(map(str, self.process.args))}")
        return json.loads(line)


@contextlib.contextmanager
def serving(command, listener):
    """Run `command` on `listener`. It also ends by itself if we die, since its stdin then closes."""
    with subprocess.Popen(
        [*command, f"--listen-fd={listener.fileno()}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[listener.fileno()],
        cwd=REPOSITORY,
    ) as process:
        listener.close()
        try:
            yield Server(process)
        finally:
            process.kill()
