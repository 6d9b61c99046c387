"""The record of one file that the kernel knows of."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

import trio

from sandboxmount.remote import Stat, Version, paths
from sandboxmount.vfs.tree.handles import FileHandle
from sandboxmount.vfs.tree.kernel import KernelCache
from sandboxmount.vfs.tree.name_times import is_name_ours
from sandboxmount.vfs.tree.revision import Revision

_MOST_NAMES = 16


class NameState(Enum):
    LINKED = auto()
    UNLINKED = auto()  # We removed its last name.
    REPLACED = auto()  # The sandbox has something else at its last name, or nothing.


class Place(NamedTuple):
    """A name in a directory."""

    directory: "Inode"
    name: bytes

    @property
    def path(self) -> bytes:
        return paths.join(self.directory.path, self.name)


@dataclass(eq=False, slots=True)
class Inode:
    """While `has_pending` is set, we know the file better than the sandbox does, and no listing alters it.

    An inode that has lost its last name keeps `parent` and `name`, so that it still has a path. The root has no
    parent, and its name is its whole path in the sandbox.
    """

    ino: int
    file_id: int  # Names the file in the journal. It is never used again, even by another mount.
    shown: Stat  # What programs see, our unsent changes included.
    remote_version: Version  # What the sandbox has. It is made up while `is_local_only`.
    seen_at: float  # A stat that was asked for before this time is older than `shown`.
    expires: float = -math.inf  # When `shown` must be checked again.
    revision: Revision | None = None  # None stands for that of `remote_version`. See `current_revision`.
    last_digested: Revision | None = None  # What a save of the file takes it to hold.

    parent: "Inode | None" = None
    name: bytes = b""
    other_names: dict[Place, None] | None = None  # The one that was last seen to be right comes last.
    had_other_names: bool = False  # At some time since the first of its handles was opened.
    linked_number: int = 0  # What the sandbox said when we last linked it, if its stats have no inode number.
    names_seen_at: dict[Place, float] | None = None  # See `name_times`.
    short_name_ends: float = -math.inf  # Until then, the kernel may have a name for it that has no lease.
    # The sandbox took these from it, but the kernel may not know. Each has what `short_name_ends` was then.
    lost_names: dict[Place, float] | None = None
    name_state: NameState = NameState.REPLACED
    directory_path: bytes | None = None  # Every request needs it. None unless this is a reachable directory.
    children: "dict[bytes, Inode] | None" = None
    whiteouts: dict[bytes, int] | None = None  # Names that we have removed, each with its unsent change's number.

    has_pending: bool = False
    is_local_only: bool = False  # We made it, and the sandbox has not acknowledged that yet.
    ctime_unknown: bool = False  # We exchanged it or removed a link to it, and no reply gives its new ctime.

    lookups: int = 0  # The kernel's references.
    holds: int = 0  # Our own references, from calls under way.
    stale_retries: int = 0  # Calls under way that the kernel will not repeat. See `SystemCalls.attempt`.
    handles: tuple[FileHandle, ...] = ()
    kernel_cache: KernelCache = field(default_factory=KernelCache)

    @property
    def names(self) -> tuple[Place, ...]:
        """This takes long for a file with thousands of links."""
        return self.latest_names(None)

    @property
    def has_name(self) -> bool:
        return self.parent is not None and self.name_state is NameState.LINKED

    def latest_names(self, most: int | None = _MOST_NAMES) -> tuple[Place, ...]:
        """For telling the cache of a change at once. What it holds of the others expires by itself."""
        if self.parent and self.name_state is NameState.LINKED:
            return (Place(self.parent, self.name), *islice(reversed(self.other_names or {}), most))
        return ()

    @property
    def path(self) -> bytes:
        """Its absolute path in the sandbox, once our unsent renames are delivered."""
        if (inode := self.parent) is None:
            return self.name
        if inode.directory_path:
            return paths.join(inode.directory_path, self.name)
        path = self.name
        while inode.parent:
            path, inode = inode.name + b"/" + path, inode.parent
        return paths.join(inode.name, path)

    @property
    def is_reachable(self) -> bool:
        """Whether its path leads to it."""
        return self.name_state is NameState.LINKED and (self.parent or self).directory_path is not None

    @property
    def is_unlinked(self) -> bool:
        return self.name_state is NameState.UNLINKED

    @property
    def is_replaced(self) -> bool:
        return self.name_state is NameState.REPLACED

    @property
    def is_hard_linked(self) -> bool:
        """Whether a change through another name may have moved its ctime."""
        return self.shown.may_have_several_names and (self.shown.links > 1 or self.ctime_unknown)

    @property
    def remote_stat(self) -> Stat:
        """`shown`, with the size and times that the sandbox has."""
        shown, version = self.shown, self.remote_version
        if (shown.size, shown.mtime_ns, shown.ctime_ns) == (version.size, version.mtime_ns, version.ctime_ns):
            return shown
        return shown._replace(size=version.size, mtime_ns=version.mtime_ns, ctime_ns=version.ctime_ns)

    def current_revision(self) -> Revision:
        self.revision = self.revision or Revision(self.remote_version)
        return self.revision

    def child(self, name: bytes) -> "Inode | None":
        return self.children.get(name) if self.children else None

    def decides_name(self, name: bytes) -> bool:
        """Whether our unsent changes, and not the sandbox's listing, say what this directory has at the name."""
        child = self.child(name)
        if child is not None and child.has_pending and is_name_ours(child, Place(self, name)):
            return True
        return self.is_local_only or name in (self.whiteouts or ())

    def self_and_ancestors(self) -> "Iterator[Inode]":
        inode: Inode | None = self
        while inode:
            yield inode
            inode = inode.parent

    def self_and_descendants(self) -> "Iterator[Inode]":
        queue = [self]
        for inode in queue:
            yield inode
            queue += (inode.children or {}).values()

    def update_directory_paths(self) -> None:
        """Call this whenever it gains or loses a name. It visits every directory below."""
        queue = [self] if self.shown.is_directory else []
        for each in queue:
            each.directory_path = each.path if each.is_reachable else None
            queue += [child for child in (each.children or {}).values() if child.shown.is_directory]

    def set_pending(self, has_pending: bool) -> None:
        self.has_pending = has_pending
        for handle in self.handles:
            handle.current_since = trio.current_time()

    def set_expiry(self, expires: float) -> None:
        self.expires = expires

    def ignore_earlier_stats(self) -> None:
        self.seen_at = trio.current_time()

    def set_target(self, target: bytes | None) -> None:
        self.shown = self.shown._replace(target=target)

    def add_whiteout(self, name: bytes, change_number: int) -> None:
        self.whiteouts = self.whiteouts or {}
        self.whiteouts[name] = change_number

    def remove_whiteout(self, name: bytes, change_number: int) -> None:
        """Does nothing if a later change has removed the name again."""
        if self.whiteouts and self.whiteouts.get(name) == change_number:
            del self.whiteouts[name]

    def advance_handles(self, old: Version, new: Version) -> None:
        """The step between these versions is our own, so it is no conflict for those who have the file open."""
        for handle in self.handles:
            if handle.base_version == old:
                handle.base_version = new

    def show_change(self, now: int, *, modified: bool = False, links: int = 0) -> None:
        """Move ctime, and mtime if `modified`, as a change of ours will. Add `links` to the link count."""
        stat = self.shown
        if stat.is_directory and stat.links < 2:  # The filesystem or the remote does not count subdirectories.
            links = 0
        mtime = now if modified else stat.mtime_ns
        self.shown = stat._replace(mtime_ns=mtime, ctime_ns=now, links=max(0, stat.links + links))
        self.seen_at = trio.current_time()

    def show_write(self, now: int, size: int) -> None:
        self.shown = self.shown._replace(size=size, mtime_ns=now, ctime_ns=now)
        self.seen_at, self.revision = trio.current_time(), Revision(None)

    def show_attributes(
        self, now: int, mode: int | None, uid: int | None, gid: int | None, mtime_ns: int | None
    ) -> None:
        self.show_change(now)
        stat = self.shown
        self.shown = stat._replace(
            mode=stat.mode if mode is None else stat.mode & ~0o7777 | mode,
            uid=stat.uid if uid is None else uid,
            gid=stat.gid if gid is None else gid,
            mtime_ns=stat.mtime_ns if mtime_ns is None else mtime_ns,
        )
