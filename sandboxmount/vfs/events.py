"""What the sandbox's change events mean for the caches. An event only casts doubt; facts come from asking."""

import math

import trio

from sandboxmount.remote import paths
from sandboxmount.vfs.listing_cache import ListingCache
from sandboxmount.vfs.node import Node
from sandboxmount.vfs.nodes import Nodes

_UNREADABLE = "\N{REPLACEMENT CHARACTER}".encode()  # What providers make of a name that is not UTF-8.
_SOON = 1.0


class Events:
    def __init__(self, nodes: Nodes, listings: ListingCache, is_exact: bool) -> None:
        self._nodes = nodes
        self._listings = listings
        self._is_exact = is_exact

    def changed(self, path: bytes, is_about_name: bool) -> None:
        if _UNREADABLE in path:
            self.missed(paths.parent(path.partition(_UNREADABLE)[0] + b"?"))
            return
        listings, directory = self._listings, paths.parent(path)
        # An echo of our own change needs no fetch now, but might hide another's.
        is_echo = listings.is_echo(path)
        listings.doubt(path, soon=is_echo)
        if is_about_name and directory:
            listings.doubt(directory, soon=True)
        if directory == self._nodes.root.name:
            self._nodes.root.expires = min(self._nodes.root.expires, trio.current_time() + _SOON)
        if is_echo:
            if is_about_name:
                listings.expire_tree(path, soon=True)
            return
        if is_about_name:
            listings.drop_tree(path)
        if node := self._nodes.find(path):
            for above, name in node.names:  # The event names only one of a file's hard links.
                listings.doubt(paths.join(above.path, name))
            if is_about_name:
                self._invalidate_tree(node)
            else:
                self._nodes.invalidate(node)
            if not self._is_exact and not node.is_busy:
                node.recheck_at = -math.inf

    def missed(self, top: bytes) -> None:
        """Anything below `top` may have changed."""
        self._listings.doubt(top)
        self._listings.expire_tree(top)
        if node := self._nodes.find(top):
            self._invalidate_tree(node)

    def covered(self, top: bytes) -> None:
        """A watch has begun, and knows nothing of what happened since the listings that we hold."""
        self._listings.expire_tree(top, soon=True)

    def refresh(self, top: bytes) -> None:
        self._listings.doubt(top)
        self._listings.drop_tree(top)
        if node := self._nodes.find(top):
            for each in node.descendants():
                self._nodes.invalidate(each)
                if not self._is_exact:
                    each.recheck_at = -math.inf

    def _invalidate_tree(self, top: Node) -> None:
        for node in top.descendants():
            self._nodes.invalidate(node)
