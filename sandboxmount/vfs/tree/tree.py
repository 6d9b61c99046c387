"""The tree of inodes that the kernel knows of."""

import errno
import itertools
import math
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from stat import S_ISDIR

import trio

from sandboxmount.remote import Abilities, Stat, Version, os_error, paths
from sandboxmount.vfs.api import ROOT
from sandboxmount.vfs.tree.handles import FileHandle
from sandboxmount.vfs.tree.hard_links import HardLinks
from sandboxmount.vfs.tree.identity import is_same_type, keeps_inode, would_change_version
from sandboxmount.vfs.tree.inode import Inode, NameState, Place
from sandboxmount.vfs.tree.kept import Kept
from sandboxmount.vfs.tree.kernel import Kernel
from sandboxmount.vfs.tree.name_times import UNSENT, is_news, name_seen_at, note_name_seen
from sandboxmount.vfs.tree.numbers import InodeNumbers
from sandboxmount.vfs.tree.read_guards import ReadGuards
from sandboxmount.vfs.tree.revision import Revision
from sandboxmount.vfs.tree.times import ShownTimes


class Tree:
    """Holds only the inodes that something needs, and the directories above them. The rest is in the cache.

    A directory's `children` and each child's `names` always agree. No method awaits, so each is atomic.
    """

    def __init__(self, root_path: bytes, root_stat: Stat, times: ShownTimes, abilities: Abilities) -> None:
        self._file_ids = itertools.count(secrets.randbits(61) + 1)
        self.root = Inode(ROOT, next(self._file_ids), root_stat, root_stat.version, -math.inf, name=root_path)
        self.root.name_state, self.root.directory_path, self.root.lookups = NameState.LINKED, root_path, 1
        self.abilities = abilities
        self.times = times
        self.read_guards = ReadGuards()
        self.kept = Kept()
        self.kernel = Kernel()
        # Called while the name leads to the inode: after we have given it, and before anyone takes it away.
        self.on_name_given: Callable[[Place, Inode], None] = lambda place, inode: None
        self.on_name_lost: Callable[[Place, Inode], None] = lambda place, inode: None
        self._inodes = {ROOT: self.root}
        self._numbers = InodeNumbers(self._inodes, has_inodes=abilities.has_inodes)
        self._hard_links = HardLinks(has_inodes=abilities.has_inodes)

    def __len__(self) -> int:
        return len(self._inodes)

    def get(self, ino: int) -> Inode:
        if inode := self._inodes.get(ino):
            return inode
        raise os_error(errno.ESTALE)

    def find(self, path: bytes) -> Inode | None:
        inode: Inode | None = self.root if paths.within(path, self.root.name) else None
        for name in path[len(self.root.name) :].split(b"/"):
            if inode and name:
                inode = inode.child(name)
        return inode

    def path_from_root(self, path: bytes) -> bytes:
        """A path in the sandbox as one from the mounted directory, which is "/"."""
        return path if self.root.name == b"/" else path.removeprefix(self.root.name) or b"/"

    # What the sandbox was seen to have.

    def observe_name(self, place: Place, stat: Stat | None, at: float, expires: float) -> Inode | None:
        """Take in what the sandbox had at this name at time `at`, and return the inode that now has the name."""
        inode = place.directory.child(place.name)
        if inode and self.read_guards.is_guarded(inode) and would_change_version(inode, stat, at):
            return inode
        if inode and is_news(inode, place, stat, at):
            if stat and keeps_inode(inode, stat):
                if inode.other_names and at >= inode.seen_at and not inode.has_pending:
                    self._attach(inode, place)  # Its path goes by the name that was last seen to be right.
                note_name_seen(inode, place, at)
                self.observe(inode, stat, at)
            else:
                self.mark_name_replaced(place)
                inode = None
        if inode is None and stat:
            inode = self._add_existing(place, stat, at)
        if inode:
            inode.expires = expires
        return inode

    def renew(self, inode: Inode, stat: Stat | None, at: float, expires: float) -> bool:
        """A short cut through `observe_name`, if the stat is the same object that the inode shows. False if not."""
        if stat is not inode.shown or inode.has_pending or inode.names_seen_at or at < inode.seen_at:
            return False
        inode.seen_at, inode.expires = at, expires
        return True

    def observe(self, inode: Inode, stat: Stat, at: float) -> None:
        """Take in the stat that the file had at time `at`, unless we know better."""
        if inode.has_pending or (at, stat.ctime_ns) < (inode.seen_at, inode.remote_version.ctime_ns):
            return
        inode.seen_at = at
        shown = inode.shown
        if stat is shown:
            return
        if stat.version != inode.remote_version:
            if not stat.version.has_contents_of(inode.remote_version):
                inode.revision = None
                self.kept.discard(inode)
            elif inode.is_hard_linked:
                inode.advance_handles(inode.remote_version, stat.version)
            elif inode.revision and not inode.revision.digest:
                inode.revision = None  # Nothing could tell a chmod from a rewrite that kept the size and mtime.
            self.set_remote_version(inode, stat)
            self.kernel.outdate_version(inode)
            stat = self.times.as_shown(inode.parent, inode.name, stat)
        elif (stat.mtime_ns, stat.ctime_ns) != (shown.mtime_ns, shown.ctime_ns):
            # The times that we gave our own change do not move when the sandbox rounds or redoes them.
            stat = stat._replace(mtime_ns=shown.mtime_ns, ctime_ns=shown.ctime_ns)
        if stat.is_directory and stat.links != shown.links and _has_unsent_subdirectories(inode):
            stat = stat._replace(links=shown.links)
        inode.shown = stat

    def mark_replaced(self, inode: Inode) -> None:
        """The sandbox has this file under none of its names. It keeps its path, since that name goes last."""
        while names := inode.latest_names(1):
            self.mark_name_replaced(names[-1])

    def mark_name_replaced(self, place: Place) -> None:
        inode = self._detach(place, NameState.REPLACED)
        if inode.shown.is_file and inode.lookups:
            inode.lost_names = inode.lost_names or {}
            inode.lost_names[place] = inode.short_name_ends
        self.kernel.forget_attributes(inode)
        self._free(inode)

    # Our own changes.

    @contextmanager
    def creating(self, directory: Inode, mode: int, owner: tuple[int, int], target: bytes | None) -> Iterator[Inode]:
        """An inode with no name yet, for something that the block makes. It is freed if the block fails."""
        file_id, now = next(self._file_ids), self.times.now_ns()
        links = 0 if not S_ISDIR(mode) else 2 if self.abilities.counts_links else 1  # A file's name adds one.
        stat = Stat(mode, len(target or b""), now, now, *owner, links, directory.shown.device, target=target)
        inode = Inode(self._numbers.for_new_file(), file_id, stat, Version(-file_id, 0, 0, 0), trio.current_time())
        inode.is_local_only = True
        self._inodes[inode.ino] = inode
        inode.holds += 1
        try:
            yield inode
        except BaseException:
            self._let_go(inode)
            raise
        inode.holds -= 1

    def restore(self, inode: Inode, file_id: int, version: Version) -> None:
        """An earlier mount gave the file this id, and changed it at this version. Only its first change counts."""
        if inode.has_pending:
            return
        inode.file_id, inode.remote_version = file_id, version
        if inode.shown.is_file and not inode.is_local_only:
            inode.shown = inode.remote_stat

    def add_name(self, inode: Inode, place: Place) -> None:
        self._attach(inode, place)
        note_name_seen(inode, place, UNSENT)
        self.on_name_given(place, inode)
        _show_link_change(self.times.now_ns(), inode, place, 1)

    def remove_name(self, inode: Inode, place: Place) -> None:
        if place.directory.child(place.name) is inode:
            self._detach(place, NameState.UNLINKED)
        inode.ctime_unknown = inode.is_hard_linked
        _show_link_change(self.times.now_ns(), inode, place, -1)

    def exchange_names(self, one: Inode, place: Place, other: Inode, other_place: Place) -> None:
        self.remove_name(other, other_place)
        self.remove_name(one, place)
        self.add_name(one, other_place)
        self.add_name(other, place)
        other.ctime_unknown = True

    def set_remote_version(self, inode: Inode, stat: Stat) -> None:
        """The sandbox has this now, whatever is shown."""
        inode.remote_version = stat.version
        if stat.identity != inode.shown.identity:
            self._hard_links.remove(inode)
            inode.shown = inode.shown._replace(device=stat.device, inode=stat.inode, birth_ns=stat.birth_ns)
            self._hard_links.add(inode)

    def confirm(self, inode: Inode, stat: Stat | None, *, as_shown: bool, has_unsent_bytes: bool) -> None:
        """A change was delivered, and left the file with this stat. `as_shown` if nobody else had a part in that."""
        inode.is_local_only, inode.seen_at = False, trio.current_time()
        for place in inode.latest_names() if inode.names_seen_at and not inode.has_pending else ():
            note_name_seen(inode, place, name_seen_at(inode, place))  # Those that we gave are the sandbox's now.
        version = stat.version if stat else inode.remote_version
        if not (as_shown or version.has_contents_of(inode.remote_version)):
            inode.revision = Revision(None)
        if inode.revision and not has_unsent_bytes:
            inode.revision.version = version
        if inode.last_digested is not inode.revision:  # With coarse times, our own write may leave the version alike.
            inode.last_digested = None
        if stat is None:
            return
        self.set_remote_version(inode, stat)
        shown = inode.shown
        if inode.has_pending or inode.is_unlinked or not is_same_type(stat, shown):
            return
        if as_shown:
            self.times.remember(inode.parent, inode.name, stat, shown.mtime_ns)
            stat = stat._replace(mtime_ns=shown.mtime_ns, ctime_ns=shown.ctime_ns)
            if stat.is_directory and stat.links > 1 and shown.links > 1:
                stat = stat._replace(links=shown.links)  # Ours counts the subdirectories that are still unsent.
        else:
            stat = self.times.as_shown(inode.parent, inode.name, stat)
        inode.shown = stat._replace(target=stat.target or shown.target)
        if (stat.size, stat.mode) != (shown.size, shown.mode) or not as_shown:
            self.kernel.forget_attributes(inode)

    def revert(self, inode: Inode, size: int | None = None) -> None:
        """A change that was shown has failed. `size` is what the file's other unsent writes leave."""
        self.kernel.outdate_pages(inode)
        inode.revision = Revision(None) if inode.has_pending else None
        if not inode.has_pending:
            inode.shown, inode.seen_at = self.times.as_shown(inode.parent, inode.name, inode.remote_stat), -math.inf
            if inode.is_local_only:
                self.mark_replaced(inode)
        elif size is not None:
            inode.shown = inode.shown._replace(size=size)
        self.kernel.forget_attributes(inode)

    def follow_conflict_copy(self, inode: Inode, copy_name: bytes) -> None:
        """The name is the sandbox's again, and whoever has the file open carries on in our copy."""
        self.mark_replaced(inode)
        inode.name, inode.had_other_names = copy_name, False

    # What keeps an inode.

    def retain(self, inode: Inode) -> None:
        inode.lookups += 1

    def release(self, ino: int, count: int) -> None:
        if ino != ROOT and (inode := self._inodes.get(ino)):
            inode.lookups = max(0, inode.lookups - count)
            self.free_if_unused(inode)

    @contextmanager
    def holding(self, inode: Inode) -> Iterator[Inode]:
        inode.holds += 1
        try:
            yield inode
        finally:
            self._let_go(inode)

    def open(self, handle: FileHandle) -> None:
        if not handle.is_writer:
            self.read_guards.guard_reading(handle)
        handle.inode.handles += (handle,)

    def close(self, handle: FileHandle) -> None:
        inode = handle.inode
        self.kernel.note_close(handle)
        inode.handles = tuple(other for other in inode.handles if other is not handle)
        self.read_guards.note_close()

    def keep_while_unchanged(self, inode: Inode) -> None:
        if oldest := self.kept.add(inode):
            self.free_if_unused(oldest)

    def free_if_unused(self, inode: Inode) -> None:
        """Free the inode if nothing needs it, and then its directories likewise."""
        stack = [inode]
        while stack:
            inode = stack.pop()
            other_names = inode.other_names or {}
            if self._free(inode) and inode.parent:
                stack += [inode.parent, *(place.directory for place in other_names)]

    def check_invariants(self, handles: set[FileHandle]) -> None:
        assert handles == {each for inode in self._inodes.values() for each in inode.handles}, "a handle has leaked"
        for ino, inode in self._inodes.items():
            assert inode.ino == ino and inode.holds >= 0 and inode.stale_retries >= 0
            has_path = inode.shown.is_directory and inode.is_reachable
            assert inode.directory_path == (inode.path if has_path else None), f"{inode.path!r} has kept an old path"
            for directory, name in inode.names:
                assert directory.child(name) is inode, f"{inode.path!r} is not in its directory"
            for name, child in (inode.children or {}).items():
                is_first_name = child.has_name and (child.parent, child.name) == (inode, name)
                assert is_first_name or (inode, name) in (child.other_names or ()), (
                    f"{inode.path!r} holds {name!r}, which has another name"
                )
                assert self._inodes.get(child.ino) is child, f"{child.path!r} was freed, but still has its name"

    def _add_existing(self, place: Place, stat: Stat, at: float) -> Inode:
        stat, newest_at = self._hard_links.newest(stat, at)
        if inode := self._hard_links.find(stat, newest_at):
            inode.had_other_names = True  # Even if we have removed them all.
            self._attach(inode, place)
            self.observe(inode, stat, newest_at)
        else:
            ino, shown = self._numbers.for_existing_file(stat, place), self.times.as_shown(*place, stat)
            inode = self._inodes[ino] = Inode(ino, next(self._file_ids), shown, stat.version, newest_at)
            self._hard_links.add(inode)
            self._attach(inode, place)
        note_name_seen(inode, place, at)
        return inode

    def _attach(self, inode: Inode, place: Place) -> None:
        directory, name = place
        if directory.child(name) not in (None, inode):
            self.mark_name_replaced(place)
        if inode.parent and inode.has_name:
            first_seen_at = UNSENT if inode.has_pending else inode.seen_at
            inode.names_seen_at = inode.names_seen_at or {Place(inode.parent, inode.name): first_seen_at}
            inode.other_names, inode.had_other_names = inode.other_names or {}, True
            inode.other_names[Place(inode.parent, inode.name)] = None
            inode.other_names.pop(place, None)
        if inode.lost_names:
            inode.lost_names.pop(place, None)
        inode.parent, inode.name, inode.name_state = directory, name, NameState.LINKED
        if directory.children is None:
            directory.children = {}
        directory.children[name] = inode
        inode.update_directory_paths()

    def _detach(self, place: Place, if_last_name: NameState) -> Inode:
        assert place.directory.children is not None
        self.on_name_lost(place, place.directory.children[place.name])
        inode = place.directory.children.pop(place.name)
        self.kept.discard(inode)
        if inode.names_seen_at:
            inode.names_seen_at.pop(place, None)
        if inode.other_names and place in inode.other_names:
            del inode.other_names[place]
        elif inode.other_names:
            (inode.parent, inode.name), _ = inode.other_names.popitem()
        else:
            inode.name_state = if_last_name
        inode.update_directory_paths()
        return inode

    def _let_go(self, inode: Inode) -> None:
        inode.holds -= 1
        self.free_if_unused(inode)

    def _free(self, inode: Inode) -> bool:
        """False if something needs the inode, or it has been freed already."""
        if inode.lookups or inode.holds or inode.handles or inode.children or inode.whiteouts or inode.has_pending:
            return False
        if self._inodes.get(inode.ino) is not inode or inode in self.kept:
            return False
        del self._inodes[inode.ino]
        self._hard_links.remove(inode)
        self._hard_links.remember(inode)
        if names := inode.names:
            self._numbers.remember(inode.ino, inode.shown, names[0])
        for directory, name in names:
            assert directory.children is not None
            del directory.children[name]
        inode.name_state, inode.other_names, inode.directory_path = NameState.REPLACED, None, None
        return True


def _show_link_change(now: int, inode: Inode, place: Place, names: int) -> None:
    is_directory = inode.shown.is_directory
    place.directory.show_change(now, modified=True, links=names if is_directory else 0)
    inode.show_change(now, links=0 if is_directory else names)


def _has_unsent_subdirectories(directory: Inode) -> bool:
    """Whether our unsent changes may add or remove one, and so alter the directory's link count."""
    children = reversed((directory.children or {}).values())
    return bool(directory.whiteouts) or any(child.has_pending and child.shown.is_directory for child in children)
