"""Finds another hard link of a file that has been written, if its path no longer leads to it."""

import errno
from collections import deque
from contextlib import suppress

import trio

from sandboxmount.remote import NoAnswer, os_error, paths
from sandboxmount.vfs.pending import ShownNames
from sandboxmount.vfs.tree import Inode, Place, Tree

_MOST_DIRECTORIES = 1000
_LONGEST_CHECK = 5.0  # With a dead link, a write must still get into the journal.


async def drop_lost_names(tree: Tree, shown: ShownNames, inode: Inode) -> None:
    """A file with unsent changes keeps its path, which need not be the name that a program has used.

    This stops at the first name that it still has or that cannot be checked, or at its last.
    """
    if not (inode.has_pending and inode.other_names):
        return
    with trio.move_on_after(_LONGEST_CHECK):
        for place in inode.latest_names():
            with suppress(OSError):
                await shown.exists(place)
            if place.directory.child(place.name) is inode:
                if place.directory.is_reachable or not inode.other_names:
                    return
                tree.mark_name_replaced(place)


async def require_name(tree: Tree, shown: ShownNames, inode: Inode) -> None:
    """Give it one of its other names, searching outwards from its last. Raises ESTALE, as the write cannot be sent."""
    searched: set[bytes] = set()
    for top in [each for each in inode.self_and_ancestors() if each.is_reachable]:
        queue = deque([list[bytes]()])
        while queue and inode.shown.inode and not inode.has_name and len(searched) < _MOST_DIRECTORIES:
            names = queue.popleft()
            path = paths.join(top.path, b"/".join(names)) if names else top.path
            if path not in searched:
                searched.add(path)
                queue += ([*names, name] for name in await _search(tree, shown, inode, top, names))
    if not inode.has_name:
        raise os_error(errno.ESTALE)


async def _search(tree: Tree, shown: ShownNames, inode: Inode, directory: Inode, names: list[bytes]) -> list[bytes]:
    """Looks in the directory that the names lead to. Returns the names of its subdirectories."""
    try:
        with tree.holding(directory):
            if names:
                async with shown.holding(Place(directory, names[0])) as below:
                    return await _search(tree, shown, inode, below, names[1:]) if below else []
            listing = (await shown.list_directory(directory)).listing
            entries = (
                {name: stat for name, stat in listing.entries.items() if stat.device == inode.shown.device}
                if listing
                else {}
            )
            for name in [name for name, stat in entries.items() if stat.identity == inode.shown.identity]:
                await shown.find(Place(directory, name))
            return [name for name, stat in entries.items() if stat.is_directory]
    except NoAnswer:
        raise
    except OSError:
        return []
