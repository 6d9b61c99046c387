"""The slow link, as a test sees it."""

import contextlib
import sys

from tests.harness.servers import listen, serving


class Link:
    def __init__(self, server, port):
        self._server = server
        self.port = port
        self.pid = server.process.pid

    def hold(self):
        """Stop all traffic, silently and without losing any."""
        self._server.order(hold=True)

    def release(self):
        self._server.order(hold=False)

    def reset(self):
        """Cut every connection, dropping what is in flight."""
        self._server.order(reset=True)

    @contextlib.contextmanager
    def down(self):
        """Traffic is held, then dropped with its connections."""
        self.hold()
        try:
            yield
        finally:
            self._server.order(reset=True, hold=False)

    def bytes_moved(self):
        """The total so far, in both directions."""
        moved = self._server.order()
        return moved["sent"] + moved["received"]


@contextlib.contextmanager
def slow_link(target_port, rtt_ms, mbit):
    command = [sys.executable, "-S", "-m", "tests.standins.link", f"--target-port={target_port}"]
    with listen() as listener:
        port = listener.getsockname()[1]
        with serving([*command, f"--rtt-ms={rtt_ms}", f"--mbit={mbit}"], listener) as server:
            yield Link(server, port)
