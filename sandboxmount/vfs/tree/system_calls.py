"""Which of the kernel's requests belong to one system call. `caller` is the thread that made it."""

import errno
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import NamedTuple

import cachetools
import trio

from sandboxmount.vfs.tree.inode import Inode

_MOST_CALLERS = 1000
_SAME_CALL_SECONDS = 0.05


class _Refusal(NamedTuple):
    path: bytes
    was_stat: bool


@dataclass(slots=True)
class _Attempt:
    refusals: MutableMapping[int, _Refusal]
    caller: int
    inode: Inode
    is_stat: bool
    is_retry: bool

    def __enter__(self) -> None:
        self.inode.stale_retries += self.is_retry

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.inode.stale_retries -= self.is_retry
        if isinstance(error, OSError) and error.errno == errno.ESTALE and self.inode.shown.is_file:
            self.refusals[self.caller] = _Refusal(self.inode.path, self.is_stat)


class SystemCalls:
    def __init__(self) -> None:
        self._fresh_lookups = cachetools.TTLCache[int, Inode](_MOST_CALLERS, _SAME_CALL_SECONDS, trio.current_time)
        self._refusals = cachetools.LRUCache[int, _Refusal](_MOST_CALLERS)

    def note_lookup(self, caller: int, inode: Inode, began: float) -> bool:
        """True if the lookup is fresh: the sandbox was asked after it began. The kernel must not cache such a one.

        A later system call then begins with another lookup, so an open that comes with none between is the same call.
        """
        self._fresh_lookups.pop(caller, None)
        if is_fresh := inode.seen_at >= began:
            self._fresh_lookups[caller] = inode
        return is_fresh

    def take_fresh_lookup(self, caller: int, inode: Inode) -> bool:
        """Whether the thread's last lookup was a fresh one of this inode. It counts only once."""
        return self._fresh_lookups.pop(caller, None) is inode

    def attempt(self, caller: int, inode: Inode, *, is_stat: bool = False) -> _Attempt:
        """Around a request for an inode that was reached by name, to recognise the repeat of one that got ESTALE.

        The kernel looks the name up again and repeats the call once, and a second ESTALE reaches the program. A file
        that the sandbox replaces all the time is stale again by then, so the repeat is served with the file that its
        lookup found. It is known by its thread and path, because a time limit would be unreliable under load.
        """
        refusal = self._refusals.get(caller) if self._refusals and inode.shown.is_file else None
        # A stat can be a step on the way to another request. But a lookup may have been the whole of a stat's
        # repeat, so a refused stat says nothing about the request that comes next.
        is_retry = refusal is not None and refusal.path == inode.path and (is_stat or not refusal.was_stat)
        if is_retry and refusal == (inode.path, is_stat):
            self._refusals.pop(caller, None)
        return _Attempt(self._refusals, caller, inode, is_stat, is_retry)
