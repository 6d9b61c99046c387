"""The files that the kernel knows of, in a tree that shows our changes from the moment they are promised."""

import itertools
import math
import secrets
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import cachetools
import trio

from sandboxmount.remote import Stat, Version, paths
from sandboxmount.vfs.node import Fate, Node

ROOT = 1

_REMEMBERED_NUMBERS = 200_000
_REMEMBERED_LINKS = 20_000
_DERIVED = 1 << 62
_COUNTED = 1 << 61


class Nodes:
    def __init__(self, root_path: bytes, root_stat: Stat, exact: bool) -> None:
        self.on_stale: Callable[[int], None] = lambda number: None
        self._exact = exact
        self._serials = itertools.count(secrets.randbits(61) + 1)
        self._counted = itertools.count(_COUNTED + 2)
        self.root = Node(ROOT, next(self._serials), root_stat, root_stat.version, -math.inf, name=root_path)
        self.root.fate, self.root.lookups = Fate.NAMED, 1
        self.by_number = {ROOT: self.root}
        self._by_identity: dict[tuple[int, int], Node] = {}  # Regular files, so that hard links meet.
        self._remembered = cachetools.LRUCache[Hashable, int](_REMEMBERED_NUMBERS)
        self._last_seen = cachetools.LRUCache[tuple[int, int], tuple[Stat, float]](_REMEMBERED_LINKS)

    def find(self, path: bytes) -> Node | None:
        node: Node | None = self.root if paths.within(path, self.root.name) else None
        for name in path[len(self.root.name) :].split(b"/"):
            if node and name:
                node = node.child(name)
        return node

    def content_key(self, node: Node) -> tuple[int, Version]:
        return node.stat.device if self._exact else node.serial, node.known

    def conceive(self, stat: Stat) -> Node:
        """A node with no name yet, for something that we are making."""
        serial = next(self._serials)
        node = Node(next(self._counted), serial, stat, Version(-serial, 0, 0, 0), trio.current_time(), unborn=True)
        self.by_number[node.number] = node
        return node

    def admit(self, directory: Node, name: bytes, stat: Stat | None, at: float) -> Node | None:
        """The node for what the sandbox had at this name at time `at`."""
        node = directory.child(name)
        if node:
            if node.is_busy or at < node.seen_at:
                return node
            if stat and _continues(node, stat):
                if node.aliases:
                    self.attach(node, directory, name)  # Prefer the name that was last seen to be right.
                self.observe(node, stat, at)
                return node
            self.detach(directory, name, Fate.LOST)
        if stat is None:
            return None
        stat, at = self._newest(stat, at)
        node = self._other_link_to(stat, at)
        if node:
            self.observe(node, stat, at)
        else:
            node = Node(self._number_for(stat, directory, name), next(self._serials), stat, stat.version, at)
            self.by_number[node.number] = node
            self._index(node)
        self.attach(node, directory, name)
        return node

    def observe(self, node: Node, stat: Stat, at: float) -> None:
        if node.is_busy or at < node.seen_at:
            return
        node.seen_at = at
        shown = node.stat
        if stat is shown:
            return
        if stat.version != node.known:
            if node.is_shared and stat.version[:3] == node.known[:3]:
                node.carry_guards(node.known, stat.version)
            self.rebase(node, stat)
            node.pages_valid, node.has_moved = False, True
        elif (stat.mtime_ns, stat.ctime_ns) != (shown.mtime_ns, shown.ctime_ns):
            # The times that we gave our own change do not move when the sandbox rounds or redoes them.
            stat = stat._replace(mtime_ns=shown.mtime_ns, ctime_ns=shown.ctime_ns)
        if stat.is_directory and stat.links != shown.links and node.has_changing_names:
            stat = stat._replace(links=shown.links)
        node.stat = stat

    def rebase(self, node: Node, stat: Stat) -> None:
        """This is what the sandbox has now, whatever is shown."""
        node.known = stat.version
        if (stat.device, stat.inode) != (node.stat.device, node.stat.inode):
            self._unindex(node)
            node.stat = node.stat._replace(device=stat.device, inode=stat.inode)
            self._index(node)

    def revert(self, node: Node) -> None:
        """A change that was shown has failed."""
        node.pages_valid = False
        if not node.is_busy:
            node.stat, node.seen_at = node.known_stat, -math.inf
            if node.unborn:
                self.lose(node)
        self.invalidate(node)

    def attach(self, node: Node, directory: Node, name: bytes) -> None:
        if directory.child(name) not in (None, node):
            self.detach(directory, name, Fate.LOST)
        others = node.names
        node.aliases = tuple(other for other in others if other != (directory, name)) if others else ()
        node.parent, node.name, node.fate = directory, name, Fate.NAMED
        if directory.children is None:
            directory.children = {}
        directory.children[name] = node

    def detach(self, directory: Node, name: bytes, fate: Fate) -> None:
        """`fate` is the node's if this was its last known name."""
        assert directory.children is not None
        node = directory.children.pop(name)
        if others := [other for other in node.names if other != (directory, name)]:
            (node.parent, node.name), node.aliases = others[0], tuple(others[1:])
        else:
            node.fate = fate
        if fate is Fate.LOST:
            self.invalidate(node)
            self._drop_if_unused(node)

    def lose(self, node: Node) -> None:
        for directory, name in node.names:
            self.detach(directory, name, Fate.LOST)

    def invalidate(self, node: Node) -> None:
        """The kernel is told only if need be, since it then drops the size in any reply that is on its way."""
        node.expires = -math.inf
        if node.lookups and (node.is_trusted or node.has_moved):
            self.on_stale(node.number)
        node.is_trusted = node.has_moved = False

    def forget(self, node: Node, count: int = 1) -> None:
        if node is not self.root:
            node.lookups = max(0, node.lookups - count)
            self.prune(node)

    @contextmanager
    def holding(self, node: Node) -> Iterator[Node]:
        """Keeps it from being freed."""
        node.lookups += 1
        try:
            yield node
        finally:
            self.forget(node)

    def prune(self, node: Node) -> None:
        """Free the node if nothing needs it, and then its directories likewise."""
        stack = [node]
        while stack:
            node = stack.pop()
            directories = [directory for directory, _ in node.names] or ([node.parent] if node.parent else [])
            if self._drop_if_unused(node):
                stack += directories

    def _drop_if_unused(self, node: Node) -> bool:
        if node.lookups or node.handles or node.children or node.vacated or node.is_busy:
            return False
        if self.by_number.get(node.number) is not node:
            return False
        del self.by_number[node.number]
        self._unindex(node)
        if self._exact and node.is_shared and node.stat.links:
            self._last_seen[node.stat.device, node.stat.inode] = node.known_stat, node.seen_at
        if node.parent and node.fate is Fate.NAMED:
            key = self._key(node.stat, node.parent, node.name)
            if node.number != _derive_number(key):
                self._remembered[key] = node.number
        for directory, name in node.names:
            assert directory.children is not None
            del directory.children[name]
        node.fate = Fate.LOST
        return True

    def _newest(self, stat: Stat, at: float) -> tuple[Stat, float]:
        """A listing that holds one link to a file is not told of a change made through another."""
        last = (
            self._last_seen.get((stat.device, stat.inode)) if stat.may_have_several_names and stat.links > 1 else None
        )
        return last if last and last[1] > at else (stat, at)

    def _other_link_to(self, stat: Stat, at: float) -> Node | None:
        node = (
            self._by_identity.get((stat.device, stat.inode)) if stat.may_have_several_names and stat.links > 1 else None
        )
        if node is None or node.fate is Fate.LOST:
            return None
        if node.is_shared and (at < node.seen_at or node.changes):
            return node  # Our own changes account for a difference.
        # The sandbox reuses inode numbers, and a file in use must not turn into another.
        return None if (node.handles or node.is_busy) and node.known[:3] != stat.version[:3] else node

    def _index(self, node: Node) -> None:
        if self._exact and node.stat.may_have_several_names:
            self._by_identity[node.stat.device, node.stat.inode] = node

    def _unindex(self, node: Node) -> None:
        identity = node.stat.device, node.stat.inode
        if self._by_identity.get(identity) is node:
            del self._by_identity[identity]

    def _key(self, stat: Stat, directory: Node, name: bytes) -> tuple[int, int]:
        if self._exact:
            return stat.device, stat.inode
        return directory.number, zlib.crc32(name)

    def _number_for(self, stat: Stat, directory: Node, name: bytes) -> int:
        key = self._key(stat, directory, name)
        number = self._remembered.get(key) or _derive_number(key)
        return next(self._counted) if number in self.by_number else number


def _derive_number(key: tuple[int, int]) -> int:
    """Keeps the low 32 bits of the sandbox's inode. Git compares those with an index that was made there."""
    space, inode = key
    return _DERIVED | (hash((space, inode >> 32)) & 0xFFFFFFF) << 32 | inode & 0xFFFFFFFF


def may_adopt(node: Node, stat: Stat) -> bool:
    """Whether the node can stand for a file that has replaced it."""
    return node.stat.is_file and stat.is_file and stat.links <= 1 and not (node.handles or node.aliases or node.is_busy)


def would_change(node: Node, stat: Stat | None, at: float) -> bool:
    """Whether admitting this at the node's name would give the node another version."""
    if stat is None or stat.version == node.known or node.is_busy or at < node.seen_at:
        return False
    return _continues(node, stat)


def _continues(node: Node, stat: Stat) -> bool:
    return _is_same_file(node, stat) or (node.retries > 0 and may_adopt(node, stat))


def _is_same_file(node: Node, stat: Stat) -> bool:
    """Only regular files go by inode. The rest belong to a path, which the link rule relies on."""
    if (node.stat.mode ^ stat.mode) & 0o170000:
        return False
    if node.aliases and not stat.inode:
        return stat.version == node.known  # With no inode to go by, names that we linked part as soon as they differ.
    return not stat.may_have_several_names or (node.stat.device, node.stat.inode) == (stat.device, stat.inode)
