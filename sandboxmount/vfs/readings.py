"""Holds a file at one version while a program reads it from open to close.

The kernel has one size and one set of pages for all who have a file open. A new version between two reads
would join the old one's beginning to its end, so whoever brings one waits for the readings under way.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from sandboxmount.remote import Signal
from sandboxmount.vfs.node import Handle, Node

_ONE_READING = 0.25  # Time enough for a small file. Whoever takes longer follows the file as it changes.


class Readings:
    def __init__(self) -> None:
        self._opening = Counter[Node]()
        self._ended = Signal()

    @contextmanager
    def opening(self, node: Node) -> Iterator[None]:
        """Holds it while its contents are fetched for an open."""
        self._opening[node] += 1
        try:
            yield
        finally:
            self._opening[node] -= 1
            if not self._opening[node]:
                del self._opening[node]
            self._ended.notify()

    def begin(self, handle: Handle) -> None:
        handle.reading_until = trio.current_time() + _ONE_READING

    def end(self, handle: Handle) -> None:
        handle.reading_until = -math.inf
        self._ended.notify()

    def is_opening(self, node: Node) -> bool:
        return node in self._opening

    def is_being_read(self, node: Node) -> bool:
        return bool(node.handles) and _last_deadline(node) > trio.current_time()

    def holds(self, node: Node) -> bool:
        return self.is_opening(node) or self.is_being_read(node)

    async def wait(self, node: Node, would_disturb: Callable[[], bool]) -> None:
        """Return, without yielding if it can, once the node is not held or the caller would leave it as it is."""
        while self.holds(node) and would_disturb():
            with trio.move_on_at(math.inf if self.is_opening(node) else _last_deadline(node)):
                await self._ended.wait()


def _last_deadline(node: Node) -> float:
    return max(handle.reading_until for handle in node.handles)
