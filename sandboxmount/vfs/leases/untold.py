"""The names that have lost their leases, and that the kernel goes on using until its notice gets through."""

from typing import NoReturn

from sandboxmount.remote import Signal
from sandboxmount.vfs.tree import Inode, Kernel, Place


class UntoldNames:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        # What the kernel has at each place, where None is a miss. The notices of the older ones are being waited for.
        self._older: dict[Place, Inode | None] = {}
        self._newer: dict[Place, Inode | None] = {}
        self._added = Signal()

    def add(self, place: Place, kept: Inode | None) -> None:
        """The notice must be sent before the caller's next await."""
        self._newer[place] = kept
        self._added.notify()

    def discard(self, place: Place) -> None:
        self._older.pop(place, None)
        self._newer.pop(place, None)

    def at(self, place: Place) -> list[Inode | None]:
        return [names[place] for names in (self._older, self._newer) if place in names]

    async def run(self) -> NoReturn:
        while True:
            await self._added.until(lambda: self._newer)
            self._older, self._newer = self._newer, {}
            await self._kernel.wait_until_told()
            self._older = {}
