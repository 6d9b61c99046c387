"""A sandbox in memory, behind the real `Remote`, `Connection` and `Watches`.

It uses no process, thread or socket, and waits only on trio's clock, so `autojump_clock` makes every wait free.
The test itself must take that fixture: pytest-trio ignores a clock that only another fixture asks for.

    box = memory.Box()
    (box.files / "f").write_bytes(b"the agent's")
    async with memory.connect(box) as (remote, watches):
        with box.network.holding("read") as held:
            ...

`box.files` plays the agent (see `path`), `box.network` logs and disturbs calls (see `network`), and `box.watches`
decides which events arrive (see `watches`). Nothing is staged, and a file's holes take up memory.
"""

from tests.harness.memory.box import NOBODY, Box, connect
from tests.harness.memory.path import MemoryPath
from tests.harness.memory.transport import MemoryTransport

__all__ = ["NOBODY", "Box", "MemoryPath", "MemoryTransport", "connect"]
