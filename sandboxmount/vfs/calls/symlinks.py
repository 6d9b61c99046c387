"""Reading symlinks."""

import errno
import posixpath
from contextlib import AsyncExitStack

from sandboxmount.remote import NoAnswer, Stat, os_error, paths
from sandboxmount.vfs import link_rule
from sandboxmount.vfs.api import LinkTarget
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.calls.lookup import Lookup
from sandboxmount.vfs.pending import ShownNames
from sandboxmount.vfs.tree import Inode, Place

_MOST_STEPS = 64  # In following a target as far as its last "..". This also ends a loop of links.


class Symlinks:
    def __init__(self, cache: Cache, names: ShownNames, lookup: Lookup, root_as_given: bytes, *, raw: bool) -> None:
        self._root_as_given = root_as_given
        self._cache = cache
        self._names = names
        self._lookup = lookup
        self._raw = raw

    async def readlink(self, inode: Inode) -> LinkTarget:
        await self._lookup.refresh(inode)
        stored = await self._stored_target(inode)
        if self._raw:
            return LinkTarget(stored, stored)
        target = self._with_resolved_root(inode, stored)
        shown = _contain(inode, target)
        while shown is None and b".." in target.split(b"/"):
            path = inode.path
            destination = await self._follow(inode, target)
            if inode.path == path:  # Otherwise it was moved meanwhile, and leads elsewhere.
                shown = destination and _contain_destination(inode, destination)
                break
        return LinkTarget(stored, shown or link_rule.placeholder(stored))

    def likely_target(self, inode: Inode, stored: bytes) -> LinkTarget:
        """What `readlink` gives if each name before a ".." is a directory. It must never be resolved."""
        target = self._with_resolved_root(inode, stored)
        shown = stored if self._raw else _contain(inode, target)
        shown = shown or _contain_destination(inode, posixpath.join(paths.parent(inode.path), target))
        return LinkTarget(stored, shown or link_rule.placeholder(stored))

    def _with_resolved_root(self, link: Inode, target: bytes) -> bytes:
        """The mounted path may itself be a link, as a volume's can be, and the sandbox's programs then go by it."""
        if self._root_as_given == b"/" or not paths.within(target, self._root_as_given):
            return target
        *_, root = link.self_and_ancestors()
        return root.name.rstrip(b"/") + target.removeprefix(self._root_as_given) or b"/"

    async def _stored_target(self, inode: Inode) -> bytes:
        if not inode.shown.is_symlink:
            raise os_error(errno.EINVAL)
        if inode.shown.target is None and inode.parent:  # Some providers leave targets out of listings.
            stat = (await self._cache.names.stat_alone(*paths.split(await self._names.locate(inode)))).stat
            if stat is None or not stat.is_symlink:
                raise self._names.vanished(inode)
            inode.set_target(stat.target)
        if inode.shown.target is None:
            raise os_error(errno.ENOTSUP)
        return inode.shown.target

    async def _follow(self, link: Inode, target: bytes) -> bytes | None:
        """Where the target leads in the sandbox, as a path with no "..". None if the way there leaves the mount."""
        *_, root = link.self_and_ancestors()
        position, names = paths.parent(link.path), _steps(target)
        for _ in range(_MOST_STEPS):
            if b".." not in names:
                return posixpath.join(position, *names) + (b"/" if target.endswith((b"/", b"/.")) else b"")
            name = names.pop(0)
            if name in (b"/", b".."):
                position = b"/" if name == b"/" else paths.parent(position) or b"/"
                continue
            path = paths.join(position, name)
            stat = root.shown if paths.within(root.name, path) else await self._stat_below(root, path)
            if stat and stat.is_directory:
                position = path
            elif stat and stat.target:
                names[:0] = _steps(stat.target)
            else:
                break
        return None

    async def _stat_below(self, root: Inode, path: bytes) -> Stat | None:
        if not paths.within(path, root.name):
            return None
        inode: Inode | None = root
        try:
            async with AsyncExitStack() as pins:
                for name in path[len(root.name) :].lstrip(b"/").split(b"/"):
                    if inode is None or not inode.shown.is_directory:
                        return None
                    inode = await pins.enter_async_context(self._names.holding(Place(inode, name)))
                if inode and inode.shown.is_symlink:
                    await self._stored_target(inode)
                return inode.shown if inode else None
        except NoAnswer:
            raise
        except OSError:
            return None


def _steps(target: bytes) -> list[bytes]:
    """The target's names, after a "/" if it is absolute."""
    return [b"/"] * target.startswith(b"/") + [name for name in target.split(b"/") if name not in (b"", b".")]


def _contain(link: Inode, target: bytes) -> bytes | None:
    _, *directories, root = link.self_and_ancestors()
    return link_rule.contain(target, root.name, depth=len(directories))


def _contain_destination(link: Inode, destination: bytes) -> bytes | None:
    """The shortest relative target for an absolute path. It passes the rule only if that path is in the mount."""
    relative = posixpath.relpath(destination, paths.parent(link.path)) + b"/" * destination.endswith(b"/")
    return _contain(link, relative) if len(relative) <= paths.PATH_MAX else None
