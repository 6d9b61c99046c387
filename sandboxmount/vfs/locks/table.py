"""Who has which ranges of one file, by Linux's rules."""

import errno

from sandboxmount.remote import Lock, LockMode, Signal, os_error

Owner = tuple[bool, int]


def owner_of(lock: Lock) -> Owner:
    return lock.is_flock, lock.owner


class LockTable:
    def __init__(self) -> None:
        self._held: dict[Owner, list[Lock]] = {}  # In order. Those of one mode never touch.
        self._waiting: list[Lock] = []
        self._changed = Signal()

    def __bool__(self) -> bool:
        return bool(self._held)

    def all(self) -> list[Lock]:
        return [each for held in self._held.values() for each in held]

    def of_owner(self, lock: Lock) -> list[Lock]:
        return self._held.get(owner_of(lock), [])

    def in_the_way(self, wanted: Lock) -> Lock | None:
        for each in self.all():
            is_rival = each.is_flock == wanted.is_flock and each.owner != wanted.owner
            if is_rival and _overlap(each, wanted) and LockMode.EXCLUSIVE in (each.mode, wanted.mode):
                return each
        return None

    async def require_free(self, wanted: Lock, wait: bool) -> None:
        """Return at a moment when nothing is in the way. Unless it is to wait, that is now, or it raises EAGAIN."""
        while self.in_the_way(wanted):
            if not wait or self._would_deadlock(wanted):
                raise os_error(errno.EDEADLK if wait else errno.EAGAIN)
            self._waiting.append(wanted)
            try:
                await self._changed.wait()
            finally:
                self._waiting.remove(wanted)

    def modes_within(self, lock: Lock) -> list[Lock]:
        """The lock's range in pieces, each with the mode that its owner has there now."""
        pieces, position = [], lock.start
        for each in self.of_owner(lock):
            if _overlap(each, lock):
                if position < each.start:
                    pieces.append(lock._replace(mode=LockMode.UNLOCKED, start=position, end=each.start - 1))
                pieces.append(each._replace(start=max(each.start, lock.start), end=min(each.end, lock.end)))
                position = each.end + 1
        if position <= lock.end:
            pieces.append(lock._replace(mode=LockMode.UNLOCKED, start=position))
        return pieces

    def put(self, lock: Lock) -> None:
        """It replaces what its owner has in that range. Nothing may be in its way."""
        old, merged = self.of_owner(lock), list[Lock]()
        before = [each._replace(end=min(each.end, lock.start - 1)) for each in old if each.start < lock.start]
        after = [each._replace(start=max(each.start, lock.end + 1)) for each in old if each.end > lock.end]
        for each in (*before, lock, *after):
            if merged and (merged[-1].mode, merged[-1].end + 1) == (each.mode, each.start):
                merged[-1] = merged[-1]._replace(end=each.end)
            elif each.mode:
                merged.append(each)
        self._held[owner_of(lock)] = merged
        if not merged:
            del self._held[owner_of(lock)]
        self._changed.notify()

    def _would_deadlock(self, wanted: Lock) -> bool:
        """Between processes. Within one, the owners are open files, for which Linux looks for no deadlock."""
        waiter: Lock | None = wanted
        for _ in range(len(self._waiting) + 1):
            holder = waiter and self.in_the_way(waiter)
            if not (waiter and holder) or wanted.is_flock or holder.pid == waiter.pid:
                return False
            if holder.owner == wanted.owner:
                return True
            waiter = next((each for each in self._waiting if owner_of(each) == owner_of(holder)), None)
        return False


def _overlap(one: Lock, other: Lock) -> bool:
    return one.start <= other.end and other.start <= one.end
