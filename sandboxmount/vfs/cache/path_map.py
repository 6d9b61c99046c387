"""A bounded map from paths, in which all that lies below a path is found without a search."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import cachetools

from sandboxmount.remote import paths

T = TypeVar("T")


class PathMap(cachetools.LRUCache[bytes, T]):
    def __init__(self, limit: int, size_of: Callable[[T], int] | None = None) -> None:
        super().__init__(limit, size_of)
        self._children: dict[bytes, set[bytes]] = {}  # Those that have a value, or lead to one.

    def __setitem__(self, path: bytes, value: T) -> None:
        super().__setitem__(path, value)
        for parent in paths.ancestors(path):
            siblings = self._children.setdefault(parent, set())
            if path in siblings:
                break
            siblings.add(path)
            path = parent

    def __delitem__(self, path: bytes) -> None:
        super().__delitem__(path)
        for parent in paths.ancestors(path):
            if path in self or path in self._children:
                break
            self._children[parent].remove(path)
            if not self._children[parent]:
                del self._children[parent]
            path = parent

    def tree(self, top: bytes) -> Iterator[tuple[bytes, T]]:
        """The items at and below `top`, breadth first."""
        queue = [top]
        for path in queue:
            queue += self._children.get(path, ())
            if path in self:
                yield path, self[path]

    def pop_tree(self, top: bytes) -> list[tuple[bytes, T]]:
        items = list(self.tree(top))
        for path, _ in items:
            del self[path]
        return items
