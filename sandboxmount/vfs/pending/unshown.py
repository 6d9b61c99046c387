"""The queued changes that no inode shows."""

from collections.abc import Callable, KeysView

from sandboxmount.remote import RENAME_EXCHANGE, Stat, paths
from sandboxmount.vfs.outbox import Outbox, QueuedChange


class UnshownChanges:
    """What was last seen at their paths is out of date, so a mount with no link must not answer from it."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._by_number = {queued.number: queued for queued in outbox.queued_below(b"/")}
        self._moved_paths: dict[int, set[bytes]] = {}  # Where later renames of ours have taken a change's paths.

    @property
    def numbers(self) -> KeysView[int]:
        return self._by_number.keys()

    def add(self, queued: QueuedChange) -> None:
        self._by_number[queued.number] = queued

    def discard(self, number: int) -> None:
        self._by_number.pop(number, None)
        self._moved_paths.pop(number, None)

    async def wait(self, matters: Callable[[bytes], bool]) -> None:
        """Wait for those with a path that matters to the caller. The end of one may bring another, which tidies up."""
        while changes := [queued for queued in self._by_number.values() if any(map(matters, queued.change.paths))]:
            await self._outbox.wait(changes)

    async def wait_for_other_links(self, stat: Stat) -> bool:
        """Wait for those that change this file through any of its names. False if there are none."""
        if not (stat.links > 1 and stat.may_have_several_names and stat.inode):
            return False
        changes = [each for each in self._by_number.values() if (base := each.change.base) and base.inode == stat.inode]
        if changes:
            await self._outbox.wait(changes)
        return bool(changes)

    def alters(self, matters: Callable[[bytes], bool]) -> bool:
        """Whether a change of the user's has a path, as the tree now shows it, that matters to the caller."""
        changes = (each for each in self._by_number.values() if each.is_journalled and not each.change.is_optional)
        return any(matters(path) for queued in changes for path in self._paths_of(queued))

    def follow_rename(self, rename: QueuedChange) -> None:
        source, destination = rename.change.paths
        moves = [(source, destination)]
        if rename.change.flags & RENAME_EXCHANGE:
            moves.append((destination, source))
        for queued in self._by_number.values():
            known = self._paths_of(queued)
            if moved := {new + path[len(old) :] for old, new in moves for path in known if paths.within(path, old)}:
                self._moved_paths.setdefault(queued.number, set()).update(moved)

    def _paths_of(self, queued: QueuedChange) -> tuple[bytes, ...]:
        return *queued.change.paths, *self._moved_paths.get(queued.number, ())
