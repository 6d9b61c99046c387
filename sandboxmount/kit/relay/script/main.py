"""With NAME LEASE WINDOW PID as arguments, this is a new relay. With NAME alone, it is another carrier for that one.

Programs get the environment of the process PID.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from . import carriers, packets


def serve() -> int:
    name, *settings = sys.argv[2:]
    # `pkill -9 python3`, typed in a terminal of ours, should not end that terminal.
    with suppress(OSError), open("/proc/self/comm", "w") as comm:
        comm.write("sandboxmount")
    if not settings:
        os.write(1, packets.greeting(name))
        return carriers.hand_over(name)
    from .server import Server

    lease, window, pid = settings
    _take_environment(pid)
    Server(name, float(lease), int(window)).run()
    return 0


def _take_environment(pid: str) -> None:
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        variables = [each.partition(b"=") for each in file.read().split(b"\0")]
        os.environb.clear()
        os.environb.update((name, value) for name, _, value in variables if name)
