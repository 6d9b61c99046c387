"""What a name leads to, going only by what was last seen of the sandbox and by our own changes."""

from collections.abc import Callable

from sandboxmount.remote import paths
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.pending.changes import Changes
from sandboxmount.vfs.tree import Inode, Place, Tree


class LastSeen:
    """It never waits. A directory that we have renamed is looked up under the path that the sandbox still has."""

    def __init__(self, tree: Tree, cache: Cache, changes: Changes) -> None:
        self._tree = tree
        self._cache = cache
        self._changes = changes

    def find(self, place: Place) -> Inode | None:
        """Raises NoAnswer if it is not known whether anything has the name."""
        directory, name = place
        if directory.decides_name(name):
            return directory.child(name)
        if cached := self._cache.names.last_seen_entry(self._changes.paths.in_sandbox(directory), name):
            return self._tree.observe_name(place, *cached)
        if child := directory.child(name):
            return child
        raise self._cache.connection.error()

    def require_shown(self, matters: Callable[[bytes], bool]) -> None:
        """As `UnshownChanges.wait`, with no link: it raises NoAnswer where that would wait."""
        if self._changes.unshown.alters(matters):
            raise self._cache.connection.error()

    def place_of(self, path: bytes) -> Place | None:
        """None if no directory leads there. Raises NoAnswer as `find` does."""
        root = self._tree.root
        if path == root.name or not paths.within(path, root.name):
            return None
        *above, name = self._tree.path_from_root(path).split(b"/")[1:]
        directory: Inode | None = root
        for each in above:
            directory = directory and self.find(Place(directory, each))
        return Place(directory, name) if directory and directory.shown.is_directory else None
