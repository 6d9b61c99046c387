"""Small tools for trio tasks: waiting for a condition, background tasks, and pauses between retries."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager

import trio


class Signal:
    """Lets tasks wait for a condition that synchronous code makes true."""

    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        if self._waiters:
            self._waiters.unpark_all()

    async def wait(self) -> None:
        await self._waiters.park()

    async def until(self, condition: Callable[[], object]) -> None:
        """Return with `condition` true, without yielding if it is already."""
        while not condition():
            await self._waiters.park()


@asynccontextmanager
async def background() -> AsyncIterator[trio.Nursery]:
    """A nursery that is cancelled on leaving, and lets the block's own error out as it is, not in a group."""
    failure: Exception | None = None
    async with trio.open_nursery() as nursery:
        try:
            yield nursery
        except Exception as error:
            failure = error
        finally:
            nursery.cancel_scope.cancel()
    if failure is not None:
        raise failure


async def outliving_caller(act: Callable[[], Awaitable[None]], nursery: trio.Nursery) -> None:
    """Run `act` and raise its error. If the caller is cancelled, it goes on in the nursery."""
    done, errors = trio.Event(), list[Exception]()

    async def run() -> None:
        try:
            await act()
        except Exception as error:
            errors.append(error)
        done.set()

    nursery.start_soon(run)
    await done.wait()
    if errors:
        raise errors[0]


def backoff(first: float, longest: float) -> Iterator[float]:
    """Pauses in seconds that double up to `longest`, with jitter."""
    pause = first
    while True:
        yield pause * random.uniform(0.75, 1)
        pause = min(pause * 2, longest)
