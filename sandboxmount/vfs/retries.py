"""Recognises the kernel's second try at a system call.

ESTALE has the kernel look a name up again, but only once, and a file that the sandbox replaces all the time is
stale again by then. So a second try makes do with the file that its lookup found.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import cachetools
import trio

from sandboxmount.vfs.node import Node

_MOST_CALLERS = 1000
_MEMORY = 5.0  # For the lookups between the tries. A stat that they answer makes no second request.


class Retries:
    def __init__(self) -> None:
        self._refused = cachetools.TTLCache[int, bytes](_MOST_CALLERS, _MEMORY, trio.current_time)

    @contextmanager
    def attempt(self, caller: int, node: Node, *, is_last_request: bool = True) -> Iterator[None]:
        """Around a request by the thread `caller` for a node that it reached by name."""
        is_retry = caller in self._refused and self._refused.get(caller) == node.path
        if is_retry and is_last_request:
            self._refused.pop(caller, None)
        node.retries += is_retry
        try:
            yield
        except OSError as error:
            if error.errno == errno.ESTALE and node.stat.is_file:
                self._refused[caller] = node.path
            raise
        finally:
            node.retries -= is_retry
