"""Finds the inode that already stands for a file when another of its names is looked up."""

import cachetools
import trio

from sandboxmount.remote import Identity, Stat
from sandboxmount.vfs.tree.inode import Inode

_MOST_REMEMBERED = 20_000


class HardLinks:
    """Holds nothing if the remote reports no inode numbers."""

    def __init__(self, *, has_inodes: bool) -> None:
        self._has_inodes = has_inodes
        self._inodes: dict[Identity, Inode] = {}
        self._last_seen = cachetools.LRUCache[Identity, tuple[Stat, float]](_MOST_REMEMBERED)

    def add(self, inode: Inode) -> None:
        if self._has_inodes and inode.shown.may_have_several_names:
            self._inodes[inode.shown.identity] = inode

    def remove(self, inode: Inode) -> None:
        key = inode.shown.identity
        if self._inodes.get(key) is inode:
            del self._inodes[key]

    def remember(self, freed: Inode) -> None:
        """A listing that holds one link to a file is not told of a change made through another."""
        if self._has_inodes and freed.is_hard_linked and freed.shown.links:
            self._last_seen[freed.shown.identity] = freed.remote_stat, freed.seen_at

    def newest(self, stat: Stat, at: float) -> tuple[Stat, float]:
        """This stat and its time, or a later one that was seen through another link."""
        last = self._last_seen.get(stat.identity) if _has_other_links(stat) else None
        return last if last and (last[1], last[0].ctime_ns) > (at, stat.ctime_ns) else (stat, at)

    def find(self, stat: Stat, at: float) -> Inode | None:
        inode = self._inodes.get(stat.identity)
        if inode is None or inode.is_replaced:
            return None
        if not _has_other_links(stat):
            # This may be the one name that is left, after we removed another while the file was open.
            has_unknown_name = inode.is_unlinked and inode.shown.links > 0
            return inode if has_unknown_name and inode.remote_version.has_contents_of(stat.version) else None
        if inode.is_hard_linked and (at < inode.seen_at or inode.has_pending):
            return inode  # Our own changes account for any difference.
        # With no birth times an identity can be reused, and a file in use must not turn into another.
        is_in_use = inode.handles or inode.has_pending
        return None if is_in_use and not inode.remote_version.has_contents_of(stat.version) else inode


def number_to_check(inode: Inode) -> int:
    """Its number in the sandbox, if its path may not be the name that a program has used. A request does not say."""
    is_in_doubt = inode.other_names or (inode.had_other_names and inode.handles)
    return (inode.shown.inode or inode.linked_number) if is_in_doubt else 0


def note_linked(inode: Inode, number: int) -> None:
    inode.linked_number = number


def note_opening(inode: Inode) -> None:
    """The kernel may have come by a link that the sandbox has only just taken."""
    if inode.had_other_names and not (inode.handles or inode.other_names):
        inode.had_other_names = any(until > trio.current_time() for until in (inode.lost_names or {}).values())


def _has_other_links(stat: Stat) -> bool:
    return stat.links > 1 and stat.may_have_several_names
