"""Holds a file at one version while a program reads it from open to close.

The kernel has one size and one set of pages for all who have a file open. A new version between two reads
would join the old one's beginning to its end, so whoever brings one waits for the readings under way.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from sandboxmount.remote import Signal
from sandboxmount.vfs.node import Handle, Node

# Both are short, since the kernel may keep a directory locked for a request that waits.
_ONE_FETCH = 0.75
_ONE_READING = 0.25  # Time enough for a small file. Whoever takes longer follows the file as it changes.


class Readings:
    def __init__(self) -> None:
        self._fetches: dict[Node, list[float]] = {}  # When each stops holding the node.
        self._ended = Signal()

    @contextmanager
    def fetching(self, node: Node) -> Iterator[None]:
        """Holds it while its contents are fetched for an open."""
        deadline = trio.current_time() + _ONE_FETCH
        self._fetches.setdefault(node, []).append(deadline)
        try:
            yield
        finally:
            self._fetches[node].remove(deadline)
            if not self._fetches[node]:
                del self._fetches[node]
            self._ended.notify()

    def begin(self, handle: Handle) -> None:
        handle.reading_until = trio.current_time() + _ONE_READING

    def note_close(self) -> None:
        """A handle has left its node, and so holds it no longer."""
        self._ended.notify()

    def is_fetching(self, node: Node) -> bool:
        return node in self._fetches

    def is_being_read(self, node: Node) -> bool:
        return any(handle.reading_until > trio.current_time() for handle in node.handles)

    def holds(self, node: Node) -> bool:
        return (bool(node.handles) or self.is_fetching(node)) and self._held_until(node) > trio.current_time()

    async def wait(self, node: Node, would_disturb: Callable[[], bool]) -> bool:
        """Until the node is not held, or the caller would leave it as it is. False if that was so without yielding."""
        has_waited = False
        while self.holds(node) and would_disturb():
            has_waited = True
            with trio.move_on_at(self._held_until(node)):
                await self._ended.wait()
        return has_waited

    def _held_until(self, node: Node) -> float:
        return max([*self._fetches.get(node, ()), *(handle.reading_until for handle in node.handles)])
