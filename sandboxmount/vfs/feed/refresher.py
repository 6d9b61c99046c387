"""Lists directories again although no program is waiting for them. Nothing else does."""

import errno
import math
from collections import OrderedDict
from collections.abc import Container, Sequence

import trio

from sandboxmount.remote import Change, Entries, Outcome, Remote, Signal, os_error
from sandboxmount.vfs.cache import Cache

_MOST_DIRECTORIES = {"batched": 256, "direct": 8}  # Of each kind, in one request.


class Refresher:
    """A client is a subclass. It says which directories it needs and when, and repeats `until_due` and `relist`.

    Each client does so in its own task, so one that is slow or has a large tree holds up no other. A listing that one
    has fetched is in the cache for the rest. All paths are absolute, in the sandbox.
    """

    _gather_seconds = 0.01  # Waited for more hints. The two of a rename come this close together.
    _pause_seconds = 0.0  # Between requests for timed directories.

    def __init__(self, remote: Remote, cache: Cache) -> None:
        self._remote = remote
        self._cache = cache
        self._most = _MOST_DIRECTORIES[remote.profile.name]
        self._urgent = OrderedDict[bytes, None]()
        self._timed: dict[bytes, float] = {}
        self._paused_until = self._wakes_at = -math.inf
        self._woken = Signal()

    def on_hint(self, path: bytes, is_about_name: bool) -> None:
        """`Staleness` calls this and the next two. The provider says that the path has changed."""

    def on_expired(self, top: bytes, *, lost_hints: bool = False) -> None:
        """Anything at or below the path may have changed with no hint."""

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        """The sandbox has acknowledged a change of ours."""

    def _needs(self, directory: bytes) -> bool:
        """One that is not needed, or is no longer, is never listed."""
        return True

    @property
    def has_urgent(self) -> bool:
        return bool(self._urgent)

    def list_soon(self, directory: bytes, *, first: bool = False) -> None:
        if self._needs(directory):
            self._urgent[directory] = None
            if first:
                self._urgent.move_to_end(directory, last=False)
            self._woken.notify()

    def list_at(self, directory: bytes, at: float) -> None:
        """This replaces any time that it had."""
        self._timed[directory] = at
        if at < self._wakes_at:
            self._woken.notify()

    def cancel(self, *directories: bytes) -> None:
        """Take back what `list_at` was told."""
        for directory in directories:
            self._timed.pop(directory, None)

    async def until_due(self) -> list[bytes]:
        """Wait until there is something to list. Returns the directories whose time has come, the longest due first."""
        while not self._urgent:
            self._urgent.clear()  # Only this frees the room that a whole tree took.
            self._wakes_at = max(min(self._timed.values(), default=math.inf), self._paused_until)
            if self._wakes_at <= trio.current_time():
                break
            with trio.move_on_at(self._wakes_at):
                await self._woken.wait()
        await trio.sleep(self._gather_seconds)
        if (now := trio.current_time()) < self._paused_until:
            return []
        if due := [path for path, at in self._timed.items() if at <= now and path not in self._urgent]:
            self._paused_until = now + self._pause_seconds
        return sorted(due, key=self._timed.__getitem__)

    async def relist(self, due: Sequence[bytes] = (), force: Container[bytes] = ()) -> dict[bytes, Entries | OSError]:
        """List the most urgent directories, and then some of `due`, in one request. Raises NoAnswer.

        A fresh listing is taken from the cache, unless its directory is in `force`. At least the first is done, and
        those that are not keep their places. EAGAIN means that the listing was outdated as it arrived.
        """
        # They leave their places now, since whatever asks for one of them from here on needs a later listing.
        urgent = [self._urgent.popitem(last=False)[0] for _ in range(min(len(self._urgent), self._most))]
        timed = {path: self._timed.pop(path) for path in due[: self._most]}
        batch, found = list(filter(self._needs, [*urgent, *timed])), dict[bytes, Entries | OSError]()
        try:
            for path, error in (await self._cache.names.renew(batch, force)).items():
                if not error and (held := self._cache.listings.held(path)):
                    found[path] = held.entries
                elif error or path == batch[0]:
                    found[path] = error or os_error(errno.EAGAIN)
            return found
        finally:
            for path in (path for path in reversed(batch) if path not in found):
                if path in timed:
                    self._timed.setdefault(path, timed[path])
                else:
                    self.list_soon(path, first=True)
