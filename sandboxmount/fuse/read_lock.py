"""Halves the turns of trio's loop that a request costs.

pyfuse3's tasks take turns at reading requests, under a `trio.Lock`. That lock hands itself to the next task at every
request, though most are answered without waiting, by a task that is then free to read again. This lock wakes
another task only once its holder has stopped running without it.
"""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace

import pyfuse3
import trio


class ReadLock(trio.abc.Instrument):
    """Taking it is no checkpoint. Its holder goes on to wait for a request, which is one."""

    def __init__(self) -> None:
        self._is_held = False
        self._waiting = trio.lowlevel.ParkingLot()

    async def __aenter__(self) -> None:
        while self._is_held:
            await self._waiting.park()
        self._is_held = True

    async def __aexit__(self, *_: object) -> None:
        self._is_held = False

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if not self._is_held:
            self._waiting.unpark()


@contextlib.contextmanager
def installed() -> Iterator[None]:
    """pyfuse3 finds its lock through its global `trio`, which its own asyncio mode also replaces."""
    lock = ReadLock()
    vars(pyfuse3)["trio"] = SimpleNamespace(**vars(trio) | {"Lock": lambda: lock})
    trio.lowlevel.add_instrument(lock)
    try:
        yield
    finally:
        trio.lowlevel.remove_instrument(lock)
        vars(pyfuse3)["trio"] = trio
