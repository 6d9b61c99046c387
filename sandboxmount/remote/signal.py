"""Waiting for a condition that synchronous code makes true."""

from collections.abc import Callable

import trio


class Signal:
    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        self._waiters.unpark_all()

    async def wait(self) -> None:
        await self._waiters.park()

    async def until(self, condition: Callable[[], object]) -> None:
        """Return with `condition` true, without yielding if it is already."""
        while not condition():
            await self._waiters.park()
