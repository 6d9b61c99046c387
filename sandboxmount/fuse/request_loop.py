"""Lets one task answer a run of quick requests with no turn of trio's loop between them.

pyfuse3 spends two turns on each request, which cost more than most answers do. It finds its lock and its wait for the
next request through its global `trio`, which its own asyncio mode also replaces. These take their place.
"""

import contextlib
import os
import select
import time
from collections.abc import Iterator
from types import SimpleNamespace

import pyfuse3
import trio

_LONGEST_RUN = 0.002  # In seconds. Other tasks wait at most this long, and one more answer.
_NEXT_REQUEST_SECONDS = 0.0002  # A program that is going through a tree asks again within this time.


class ReadLock(trio.abc.Instrument):
    """The tasks take turns at reading requests under this lock. Taking it is no checkpoint.

    It wakes another task only once its holder has stopped running without it.
    """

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


class RequestWait:
    """Polls for a moment after each answer, since being put to sleep and woken again takes longer than that."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._is_registered = False
        self._run_ends = 0.0
        # On one processor, polling would keep the program from running.
        self._longest_run = _LONGEST_RUN if len(os.sched_getaffinity(0)) > 1 else 0

    async def wait_readable(self, descriptor: int) -> None:
        if not self._is_registered:
            self._poll.register(descriptor, select.POLLIN)
            self._is_registered = True
        give_up_at = min(time.monotonic() + _NEXT_REQUEST_SECONDS, self._run_ends)
        while time.monotonic() < give_up_at:
            if self._poll.poll(0):
                return
        await trio.lowlevel.wait_readable(descriptor)
        self._run_ends = time.monotonic() + self._longest_run


@contextlib.contextmanager
def installed() -> Iterator[None]:
    lock = ReadLock()
    lowlevel = SimpleNamespace(**vars(trio.lowlevel) | {"wait_readable": RequestWait().wait_readable})
    vars(pyfuse3)["trio"] = SimpleNamespace(**vars(trio) | {"Lock": lambda: lock, "lowlevel": lowlevel})
    trio.lowlevel.add_instrument(lock)
    try:
        yield
    finally:
        trio.lowlevel.remove_instrument(lock)
        vars(pyfuse3)["trio"] = trio
