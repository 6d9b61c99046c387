"""The names that have lost their leases, and that the kernel goes on using until a notice gets through."""

from itertools import takewhile
from typing import NamedTuple, NoReturn

import trio

from sandboxmount.remote import Signal
from sandboxmount.vfs.api import LISTING
from sandboxmount.vfs.tree import Inode, Kernel, Place

_STORING_SECONDS = 0.5  # A program that has our reply is taken to have stored it by then.


class KeptName(NamedTuple):
    """One that the kernel may keep until that time, whatever it is told before."""

    place: Place
    inode: Inode | None  # None is a miss.
    until: float


class UntoldNames:
    """A notice is lost if it overtakes the program that is about to store our reply. So such a notice is repeated."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._to_repeat: dict[tuple[Inode, bytes], KeptName] = {}  # In the order of their times.
        # What the kernel has at each place, where None is a miss. The notices of the older ones are being waited for.
        self._older: dict[Place, Inode | None] = {}
        self._newer: dict[Place, Inode | None] = {}
        self._added = Signal()

    def add(self, place: Place, kept: Inode | None, given_at: float) -> None:
        """The first notice must be sent before the caller's next await."""
        if (now := trio.current_time()) - given_at < _STORING_SECONDS:
            self._to_repeat.pop(place, None)
            self._to_repeat[place] = KeptName(place, kept, now + _STORING_SECONDS)
        else:
            self._newer[place] = kept
        self._added.notify()

    def discard(self, place: Place) -> None:
        self._to_repeat.pop(place, None)
        self._older.pop(place, None)
        self._newer.pop(place, None)

    def will_repeat(self, directory: Inode, name: bytes) -> bool:
        return (directory, name) in self._to_repeat

    def awaiting_repeat(self) -> list[KeptName]:
        return [name for name in self._to_repeat.values() if name.place.name != LISTING]

    def awaiting_notice(self, place: Place) -> list[Inode | None]:
        """What the kernel has there until it takes a notice that has been sent."""
        return [names[place] for names in (self._older, self._newer) if place in names]

    def repeat_due(self) -> None:
        now = trio.current_time()
        for place, kept, _ in list(takewhile(lambda name: name.until <= now, self._to_repeat.values())):
            self._kernel.forget_names(place.directory, [place.name])
            del self._to_repeat[place]
            self._newer[place] = kept
            self._added.notify()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._repeat)
            nursery.start_soon(self._drop_told)

    async def _repeat(self) -> NoReturn:
        while True:
            await self._added.until(lambda: self._to_repeat)
            await trio.sleep(_STORING_SECONDS)
            self.repeat_due()

    async def _drop_told(self) -> NoReturn:
        while True:
            await self._added.until(lambda: self._newer)
            self._older, self._newer = self._newer, {}
            await self._kernel.wait_until_told()
            self._older = {}
