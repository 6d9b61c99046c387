"""The names that have lost their leases, and that the kernel goes on using until a notice gets through."""

from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple, NoReturn

import trio

from sandboxmount.remote import Signal
from sandboxmount.vfs.tree import STORING_SECONDS, Inode, Kernel, Place

_STALLED_SECONDS = 1.0  # A program that is starved of processor time may take this long to store our reply.


class KeptName(NamedTuple):
    """One that the kernel may keep until that time, whatever it is told before."""

    place: Place
    inode: Inode | None  # None is a miss.
    until: float


_Repeats = dict[tuple[Inode, bytes], KeptName]  # In the order of their times.


class UntoldNames:
    """A notice is lost if it overtakes the program that is about to store our reply.

    So it is repeated when that is normally over, and once more in case the program has stalled. Nobody waits for that.
    For a file that is open, it is repeated for as long as the name `may_be_wrong`.
    """

    def __init__(self, kernel: Kernel, may_be_wrong: Callable[[Place, Inode], bool]) -> None:
        self._kernel = kernel
        self._may_be_wrong = may_be_wrong
        self._soon: _Repeats = {}
        self._late: _Repeats = {}
        # What the kernel has at each place, where None is a miss. The notices of the older ones are being waited for.
        self._older: dict[Place, Inode | None] = {}
        self._newer: dict[Place, Inode | None] = {}
        self._added, self._told = Signal(), Signal()

    def add(self, place: Place, kept: Inode | None, given_at: float) -> None:
        """The first notice must be sent before the caller's next await."""
        age = trio.current_time() - given_at
        if age < _STALLED_SECONDS or self._is_still_due(place, kept):
            self.repeat_late(place, kept)
        if age < STORING_SECONDS:
            _schedule(self._soon, place, kept, STORING_SECONDS)
        else:
            self._newer[place] = kept
        self._added.notify()

    def repeat_late(self, place: Place, kept: Inode | None = None) -> None:
        _schedule(self._late, place, kept, _STALLED_SECONDS)
        self._added.notify()

    def discard(self, place: Place) -> None:
        self._soon.pop(place, None)
        self._older.pop(place, None)
        self._newer.pop(place, None)

    def will_repeat(self, directory: Inode, name: bytes) -> bool:
        return (directory, name) in self._late

    def awaiting_repeat(self) -> list[KeptName]:
        return list(self._soon.values())

    def awaiting_notice(self, place: Place) -> list[Inode | None]:
        """What the kernel has there until it takes a notice that has been sent."""
        return [names[place] for names in (self._older, self._newer) if place in names]

    async def wait_until_told(self, place: Place) -> None:
        await self._told.until(lambda: not self.awaiting_notice(place))

    def repeat_due(self) -> None:
        for place, kept, _ in self._send_due(self._soon):
            self._newer[place] = kept
            self._added.notify()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._when_due, self._soon, self.repeat_due)
            nursery.start_soon(self._when_due, self._late, self._send_late)
            nursery.start_soon(self._drop_told)

    async def _when_due(self, repeats: _Repeats, send: Callable[[], object]) -> NoReturn:
        while True:
            await self._added.until(lambda: repeats)
            await trio.sleep_until(next(iter(repeats.values())).until)
            send()

    def _send_late(self) -> None:
        for place, kept, _ in self._send_due(self._late):
            if self._is_still_due(place, kept):
                self.repeat_late(place, kept)

    def _is_still_due(self, place: Place, kept: Inode | None) -> bool:
        return bool(kept and kept.handles and self._may_be_wrong(place, kept))

    def _send_due(self, repeats: _Repeats) -> list[KeptName]:
        now = trio.current_time()
        due = list(takewhile(lambda name: name.until <= now, repeats.values()))
        for place, _, _ in due:
            self._kernel.forget_names(place.directory, [place.name])
            del repeats[place]
        return due

    async def _drop_told(self) -> NoReturn:
        while True:
            await self._added.until(lambda: self._newer)
            self._older, self._newer = self._newer, {}
            await self._kernel.wait_until_told()
            self._older = {}
            self._told.notify()


def _schedule(repeats: _Repeats, place: Place, kept: Inode | None, seconds: float) -> None:
    repeats.pop(place, None)
    repeats[place] = KeptName(place, kept, trio.current_time() + seconds)
