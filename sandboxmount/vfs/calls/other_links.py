"""Finds another hard link of a file that has been written, if its path no longer leads to it."""

import errno
from collections import deque

from sandboxmount.remote import NoAnswer, os_error, paths
from sandboxmount.vfs.pending import ShownNames
from sandboxmount.vfs.tree import Inode, Place, Tree

_MOST_DIRECTORIES = 1000


async def drop_lost_names(shown: ShownNames, inode: Inode) -> None:
    """Stops at the first name that it still has, or at its last. Raises OSError."""
    for place in inode.latest_names():
        async with shown.holding(place) as found:
            if found is inode:
                return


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
