"""Recognises the kernel's repeat of a system call that we answered with ESTALE.

The kernel looks the name up again and repeats the call once, and a second ESTALE reaches the program. A file that
the sandbox replaces all the time is stale again by then, so the repeat is served with the file that its lookup found.
The repeat is known by its thread and path, because a time limit would be unreliable under load.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import cachetools

from sandboxmount.vfs.tree.inode import Inode

_MOST_CALLERS = 1000


class _Refusal(NamedTuple):
    path: bytes
    was_stat: bool


class StaleRetry:
    def __init__(self) -> None:
        self._refusals = cachetools.LRUCache[int, _Refusal](_MOST_CALLERS)

    @contextmanager
    def attempt(self, caller: int, inode: Inode, *, is_stat: bool = False) -> Iterator[None]:
        """Around a request by the thread `caller` for an inode that it reached by name."""
        refusal = self._refusals.get(caller) if inode.shown.is_file else None
        # A stat can be a step on the way to another request. But a lookup may have been the whole of a stat's
        # repeat, so a refused stat says nothing about the request that comes next.
        is_retry = refusal is not None and refusal.path == inode.path and (is_stat or not refusal.was_stat)
        if is_retry and refusal == (inode.path, is_stat):
            self._refusals.pop(caller, None)
        inode.stale_retries += is_retry
        try:
            yield
        except OSError as error:
            if error.errno == errno.ESTALE and inode.shown.is_file:
                self._refusals[caller] = _Refusal(inode.path, is_stat)
            raise
        finally:
            inode.stale_retries -= is_retry
