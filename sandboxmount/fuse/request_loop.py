"""Lets one task answer a run of quick requests with no turn of trio's loop between them.

pyfuse3 spends two turns on each request, which cost more than most answers do. It finds its lock, its nursery and its
wait for the next request through its global `trio`, which its own asyncio mode also replaces. These take their place.
"""

import contextlib
import os
import select
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from types import SimpleNamespace

import pyfuse3
import trio

from sandboxmount.fuse import task_scope

_LONGEST_RUN = 0.002  # In seconds. Other tasks wait this long, and for one more request and answer.
_NEXT_REQUEST_SECONDS = 0.0002  # A program that is going through a tree asks again within this time.
_MOST_TURNS = 100  # Of the loop. Each reads requests for up to `_LONGEST_RUN`.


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
    """Polls for a moment after each answer, since being put to sleep and woken again takes longer than that.

    The kernel takes a request back if its caller is killed, so the read after this wait must not block.
    """

    def __init__(self) -> None:
        self._poll = select.poll()
        self._is_registered = False
        self._run_ends = 0.0
        self._gives_way = False
        # On one processor, polling would keep the program from running.
        self._poll_seconds = _NEXT_REQUEST_SECONDS if len(os.sched_getaffinity(0)) > 1 else 0

    def end_run(self) -> None:
        """Another task is to answer the last request, so polling for the next would only delay it."""
        self._gives_way = True

    async def wait_until_read(self) -> None:
        """Until the requests that the kernel has queued are read. They come in order, and on a busy mount never end."""
        for _ in range(_MOST_TURNS):
            if not any(events == select.POLLIN for _, events in self._poll.poll(0)):
                return
            await trio.lowlevel.checkpoint()

    async def wait_readable(self, descriptor: int) -> None:
        if not self._is_registered:
            os.set_blocking(descriptor, False)
            self._poll.register(descriptor, select.POLLIN)
            self._is_registered = True
        if not self._gives_way:
            if time.monotonic() >= self._run_ends:
                await trio.lowlevel.checkpoint()
                self._run_ends = time.monotonic() + _LONGEST_RUN
            give_up_at = time.monotonic() + self._poll_seconds
            while time.monotonic() < give_up_at:
                if self._poll.poll(0):
                    return
        self._gives_way = False
        await trio.lowlevel.wait_readable(descriptor)
        self._run_ends = time.monotonic() + _LONGEST_RUN


@contextlib.asynccontextmanager
async def _open_nursery() -> AsyncIterator[SimpleNamespace]:
    """Gives each of pyfuse3's tasks the scope in which its requests can be interrupted."""

    def start_soon(work: Callable[..., Awaitable[None]], *arguments: object, name: str) -> None:
        nursery.start_soon(task_scope.run, work, *arguments, name=name)

    async with trio.open_nursery() as nursery:
        yield SimpleNamespace(start_soon=start_soon)


@contextlib.contextmanager
def installed(wait: RequestWait) -> Iterator[None]:
    lock = ReadLock()
    lowlevel = SimpleNamespace(**vars(trio.lowlevel) | {"wait_readable": wait.wait_readable})
    replaced = {"Lock": lambda: lock, "lowlevel": lowlevel, "open_nursery": _open_nursery}
    vars(pyfuse3)["trio"] = SimpleNamespace(**vars(trio) | replaced)
    trio.lowlevel.add_instrument(lock)
    try:
        yield
    finally:
        trio.lowlevel.remove_instrument(lock)
        vars(pyfuse3)["trio"] = trio
