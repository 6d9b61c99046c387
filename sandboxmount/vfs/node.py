"""One file that the kernel knows of, and one open of it."""

import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import trio

from sandboxmount.remote import Stat, Version, paths
from sandboxmount.vfs.layers import Draft, Layer


class Fate(Enum):
    NAMED = auto()
    UNLINKED = auto()  # By us.
    LOST = auto()  # The sandbox has something else at its place, or nothing. The node still knows that place.


@dataclass(eq=False, slots=True)
class Handle:
    """One open of a file."""

    node: "Node"
    flags: int
    guard: Version  # The version at open, moved on by our own changes alone.
    wrote: bool = False  # Since its last good flush.
    error: int = 0  # Not yet reported.
    reading_until: float = -math.inf  # See `Readings`.
    streak: int = 0  # Bytes read in sequence,
    position: int = 0  # up to here.
    is_pseudo: bool = False
    snapshot: bytes | None = None  # Of a pseudo file.
    keeps_pages: bool = False  # The kernel may go on using what it cached before this open.

    @property
    def is_reader(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_WRONLY

    @property
    def is_writer(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    @property
    def is_appender(self) -> bool:
        return self.is_writer and bool(self.flags & os.O_APPEND)

    @property
    def bypasses_pages(self) -> bool:
        """The kernel would trust a pseudo file's size, and cache an append at its own idea of the end."""
        return self.is_pseudo or self.is_appender


@dataclass(eq=False, slots=True)
class Node:
    number: int  # The inode number.
    serial: int  # Names the file in the journal. Never reused, even by another mount.
    stat: Stat  # As shown.
    known: Version  # As the sandbox has it. Made up while `unborn`.
    seen_at: float
    expires: float = -math.inf
    parent: "Node | None" = None
    name: bytes = b""
    aliases: "tuple[tuple[Node, bytes], ...]" = ()  # Its other names.
    fate: Fate = Fate.LOST
    lookups: int = 0  # The kernel's references.
    retries: int = 0  # Requests under way that the kernel will not make again. See `Retries`.
    was_disturbed: bool = False  # We exchanged it or removed a link to it, and no outcome tells of its new ctime.

    children: "dict[bytes, Node] | None" = None
    vacated: dict[bytes, int] | None = None  # Names that pending changes remove.

    unborn: bool = False
    changes: tuple[int, ...] = ()  # Numbers of the pending ones.
    moves: tuple[int, ...] = ()  # Those that take one of its names away.

    handles: tuple[Handle, ...] = ()
    layers: tuple[Layer, ...] = ()  # Oldest first.
    draft: Draft | None = None
    is_trusted: bool = False  # The kernel was given attributes to keep,
    has_moved: bool = False  # or the version changed, since we last told it to forget them.
    pages_valid: bool = False  # The kernel's cached pages are of this version.
    recheck_at: float = math.inf  # When cached contents stop being trusted, although the version is the same.

    @property
    def is_busy(self) -> bool:
        """Whether we know better than the sandbox's listings."""
        return bool(self.changes or self.draft or self.layers)

    @property
    def names(self) -> "tuple[tuple[Node, bytes], ...]":
        return ((self.parent, self.name), *self.aliases) if self.parent and self.fate is Fate.NAMED else ()

    @property
    def is_reachable(self) -> bool:
        """Whether its path leads to it."""
        node: Node | None = self
        while node and node.fate is Fate.NAMED:
            node = node.parent
        return node is None

    @property
    def has_changing_names(self) -> bool:
        return bool(self.vacated) or any(child.changes for child in reversed((self.children or {}).values()))

    @property
    def is_shared(self) -> bool:
        return self.stat.may_have_several_names and (self.stat.links > 1 or self.was_disturbed)

    @property
    def is_coarse(self) -> bool:
        """Whether a rewrite within the same second could leave its version as it is."""
        return not self.known.ctime_ns and self.known.mtime_ns % 10**9 == 0

    @property
    def is_doubtful(self) -> bool:
        """Whether what is cached of it must be fetched again."""
        return self.recheck_at <= trio.current_time() and not self.is_busy

    @property
    def path(self) -> bytes:
        names = []
        node = self
        while node.parent:
            names.append(node.name)
            node = node.parent
        return paths.join(node.name, b"/".join(reversed(names))) if names else node.name

    @property
    def known_stat(self) -> Stat:
        return self.stat._replace(size=self.known.size, mtime_ns=self.known.mtime_ns, ctime_ns=self.known.ctime_ns)

    def is_at(self, path: bytes) -> bool:
        """Whether it has this path, and no change of ours is about to alter that."""
        return self.path == path and not any(above.moves for above in self.lineage())

    def lineage(self) -> "Iterator[Node]":
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def descendants(self) -> "Iterator[Node]":
        queue = [self]
        for node in queue:
            yield node
            queue += (node.children or {}).values()

    def child(self, name: bytes) -> "Node | None":
        return self.children.get(name) if self.children else None

    def drop_layer(self, layer: Layer) -> None:
        layer.close()
        self.layers = tuple(other for other in self.layers if other is not layer)

    def carry_guards(self, old: Version, new: Version) -> None:
        """The step between these versions is our own, so it is no conflict for those who write."""
        for handle in self.handles:
            if handle.guard == old:
                handle.guard = new
        if self.draft and self.draft.base == old:
            self.draft.base = new

    def stamp(self, *, modified: bool = False, links: int = 0) -> None:
        """Show a change that we make."""
        now = time.time_ns()
        stat = self.stat
        if stat.is_directory and stat.links < 2:  # The filesystem or the remote does not count subdirectories.
            links = 0
        mtime = now if modified else stat.mtime_ns
        self.stat = stat._replace(mtime_ns=mtime, ctime_ns=now, links=max(0, stat.links + links))
        self.seen_at = trio.current_time()
