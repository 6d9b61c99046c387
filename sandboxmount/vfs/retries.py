"""Recognises the kernel's second try at a system call.

ESTALE has the kernel look a name up again, but only once, and a file that the sandbox replaces all the time is
stale again by then. So a second try makes do with the file that its lookup found.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import cachetools

from sandboxmount.vfs.node import Node

_MOST_CALLERS = 1000


class _Refusal(NamedTuple):
    path: bytes
    was_stat: bool


class Retries:
    def __init__(self) -> None:
        self._refusals = cachetools.LRUCache[int, _Refusal](_MOST_CALLERS)

    @contextmanager
    def attempt(self, caller: int, node: Node, *, is_stat: bool = False) -> Iterator[None]:
        """Around a request by the thread `caller` for a node that it reached by name."""
        refusal = self._refusals.get(caller)
        # A stat can be a step on the way to another request. But a lookup may have been all of a stat's second
        # try, so its refusal says nothing about what comes next.
        is_retry = refusal is not None and refusal.path == node.path and (is_stat or not refusal.was_stat)
        if is_retry and refusal == (node.path, is_stat):
            self._refusals.pop(caller, None)
        node.retries += is_retry
        try:
            yield
        except OSError as error:
            if error.errno == errno.ESTALE and node.stat.is_file:
                self._refusals[caller] = _Refusal(node.path, is_stat)
            raise
        finally:
            node.retries -= is_retry
