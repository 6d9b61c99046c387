"""Recognises an open whose own lookup has just asked the sandbox, so that it need not ask again."""

import cachetools
import trio

from sandboxmount.vfs.tree.inode import Inode

_MOST_CALLERS = 1000
_SAME_CALL_SECONDS = 0.05


class FreshLookups:
    """The kernel must not cache a fresh lookup.

    A later system call then begins with another lookup, so an open that comes with none between is the same call.
    """

    def __init__(self) -> None:
        self._by_caller = cachetools.TTLCache[int, Inode](_MOST_CALLERS, _SAME_CALL_SECONDS, trio.current_time)

    def note(self, caller: int, inode: Inode, began: float) -> bool:
        """For a lookup that began at that time. True if it is fresh: the sandbox was asked after that."""
        self._by_caller.pop(caller, None)
        if is_fresh := inode.seen_at >= began:
            self._by_caller[caller] = inode
        return is_fresh

    def take(self, caller: int, inode: Inode) -> bool:
        """Whether the thread's last lookup was a fresh one of this inode. It counts only once."""
        return self._by_caller.pop(caller, None) is inode
