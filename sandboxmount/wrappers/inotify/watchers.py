"""Finds which inodes of the mount are watched. The kernel does not tell us, but /proc lists each process's watches."""

import contextlib
import math
import os
import re
import time
from collections.abc import Iterator

import trio

from sandboxmount import callers
from sandboxmount.remote import Signal

_AFTER_REQUEST_SECONDS = 0.1
_IDLE_SECONDS = 1.0
_SUSPECT_SECONDS = 3.0
_FULL_SEARCH_SECONDS = 30.0
_REST_FACTOR = 30  # Searching takes at most this small a share of one processor.
_LONGEST_REST = 5.0

Watched = dict[int, set[int]]
"""Inode numbers, by the pid that watches them."""


class Watchers:
    """Reading every descriptor of every process is too slow to do often.

    A program that adds a watch has nearly always just started or just used the mount, so those are read first.
    """

    def __init__(self) -> None:
        self.unnoticed_for = 0.0  # How long ago a watch that the last search found may have been added.
        self._callers: set[int] = set()
        self._called = Signal()
        self._searched_all_at = -math.inf
        self._has_unseen_use = False
        # Only the searching thread writes these.
        self._rest = self._rest_after_full_search = 0.0
        self._pids: set[int] = set()
        self._suspects: dict[int, float] = {}  # Until when each is read at every search.

    def note_caller(self, thread: int) -> None:
        if not self._callers:
            self._called.notify()
        self._callers.add(thread)

    def note_unseen_use(self) -> None:
        """Something has changed for which the kernel was answering, so any program may have begun to watch it."""
        self._has_unseen_use = True

    async def search_when_due(self, device: int) -> Watched:
        with trio.move_on_after(_IDLE_SECONDS):
            await self._called.until(lambda: self._callers)
        await trio.sleep(max(_AFTER_REQUEST_SECONDS, self._rest))
        threads, self._callers = self._callers, set()
        since_full = min(trio.current_time() - self._searched_all_at, _FULL_SEARCH_SECONDS)
        is_early = self._has_unseen_use and since_full >= max(_IDLE_SECONDS, self._rest_after_full_search)
        if is_full := is_early or since_full == _FULL_SEARCH_SECONDS:
            self._searched_all_at, self._has_unseen_use = trio.current_time(), False
        self.unnoticed_for = _LONGEST_REST + (since_full if is_full else 0)
        return await trio.to_thread.run_sync(self._search, device, threads, is_full, abandon_on_cancel=True)

    def _search(self, device: int, threads: set[int], is_full: bool) -> Watched:
        now, started = time.monotonic(), time.thread_time()
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        suspects = {process.pid for process in map(callers.process_of, threads) if process}
        suspects |= pids - self._pids if self._pids else set()
        self._pids = pids
        self._suspects = {pid: until for pid, until in self._suspects.items() if until > now}
        self._suspects |= dict.fromkeys(suspects, now + _SUSPECT_SECONDS)
        found = {pid: inos for pid in (pids if is_full else self._suspects) if (inos := watched_by(pid, device))}
        self._suspects |= dict.fromkeys(found, now + 2 * _LONGEST_REST + _SUSPECT_SECONDS)
        rest = _REST_FACTOR * (time.thread_time() - started)
        if is_full:
            self._rest_after_full_search = rest
        else:
            self._rest = min(rest, _LONGEST_REST)
        return found


def watched_by(pid: int, device: int) -> set[int]:
    """Empty if the process has ended, or is another user's."""
    # The kernel prints the device as it keeps it, and not as `stat` gives it.
    watch = re.compile(rb"inotify wd:\w+ ino:(\w+) sdev:%x " % (os.major(device) << 20 | os.minor(device)))
    return {int(ino, 16) for info in _inotify_infos(pid) for ino in watch.findall(info)}


def _inotify_infos(pid: int) -> Iterator[bytes]:
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") == "anon_inode:inotify":
                    with open(f"/proc/{pid}/fdinfo/{descriptor}", "rb") as info:
                        yield info.read()
