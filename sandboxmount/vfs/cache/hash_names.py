"""Git's files whose names are hashes of what they hold. Git moves their times whenever it uses them again."""

import re

from sandboxmount.remote import Stat, Version

_HASH = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_OBJECTS = re.compile(rb"/objects/(?:[0-9a-f]{2}/(?:[0-9a-f]{38}|[0-9a-f]{62})|pack/[a-z]+-%s\.pack)\Z" % _HASH)
_PACK_INDEX = re.compile(rb"/objects/pack/[a-z]+-%s\.(?:idx|rev)\Z" % _HASH)
_LFS_OBJECT = re.compile(rb"/lfs/objects/[0-9a-f]{2}/[0-9a-f]{2}/([0-9a-f]{64})\Z")


def timeless_version(path: bytes, stat: Stat) -> Version | None:
    """What tells such a file from another of its name, leaving out the times that git moves. None for other files.

    Some gits name a pack by the objects in it and not by its bytes, so another index of the same size can take the
    name. An index therefore keeps its mtime, which git never moves.
    """
    if b"/objects/" not in path or not stat.inode:
        return None
    is_index = _PACK_INDEX.search(path)
    if not (is_index or _OBJECTS.search(path) or _LFS_OBJECT.search(path)):
        return None
    # The birth tells files with one inode number apart. It is made negative, so that it is nobody's ctime.
    return Version(stat.inode, stat.size, stat.mtime_ns if is_index else 0, ~abs(stat.birth_ns))


def lfs_digest(path: bytes) -> str | None:
    """The SHA-256 that an LFS object's name promises."""
    found = _LFS_OBJECT.search(path)
    return found[1].decode() if found else None
