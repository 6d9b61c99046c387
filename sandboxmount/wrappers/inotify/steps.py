"""The calls that raise each kind of event, and what the child must be shown for each to succeed.

The kernel believes that these calls happen, and it never revives a directory that it has seen removed. So what is
made, removed or moved is never a live inode. It is a stand-in, or a watched inode that really has gone, whose watchers
then hear of that. The kernel may not keep any of these names, so no other program meets them.
"""

import itertools
import os
import secrets
from collections.abc import Iterator, Mapping
from stat import S_IFDIR, S_IFREG, S_ISDIR
from typing import Literal, NamedTuple

from sandboxmount.vfs.api import Attributes
from sandboxmount.vfs.events import FileEventKind, GoneInode, InodeEvent

STAND_IN_BIT = 1 << 53  # In the number of an inode or handle that only the child is given.
SECRET = b"/.sandboxmount-" + secrets.token_hex(16).encode()  # A directory that only the child can look up.

_numbers = itertools.count(1)


class Step(NamedTuple):
    """A "look" raises nothing. It is a mkdir that is meant to fail, which makes the kernel look the name up again."""

    call: Literal["look", "mknod", "mkdir", "unlink", "rmdir", "rename", "attrib", "modify", "write"]
    paths: tuple[bytes, ...]
    shown: Mapping[bytes, Attributes | None]  # In place of what the mount has. None stands for nothing.
    gone: Mapping[bytes, Attributes]  # For directories above the paths, where the mount has none.
    made: Attributes | None = None  # The result of a mknod or mkdir.


def new_stand_in(*, is_directory: bool) -> Attributes:
    return stand_in(STAND_IN_BIT | next(_numbers) << 1 | is_directory)


def stand_in(ino: int) -> Attributes:
    """The number's last bit says whether it is a directory."""
    mode = (S_IFDIR if ino & 1 else S_IFREG) | 0o700
    return Attributes(ino, mode, 1, os.getuid(), os.getgid(), size=0, blocks=0, mtime_ns=0, ctime_ns=0, valid_for=0)


def steps_of(news: InodeEvent) -> Iterator[Step]:
    event, gone = news.event, {path: _attributes(inode) for path, inode in news.gone.items()}
    path, is_directory, displaced = event.path, event.stat.is_directory, gone.get(event.path)
    if event.kind is FileEventKind.CREATED:
        made = new_stand_in(is_directory=is_directory)
        yield Step("mkdir" if is_directory else "mknod", (path,), {path: None}, gone, made)
        if is_directory:  # A program may be in the real one already, and `getcwd` needs it to have its name.
            yield Step("look", (path,), {}, gone)
        elif event.stat.is_file:
            yield Step("write", (path,), {path: made}, gone)
    elif event.kind is FileEventKind.REMOVED:
        removed = displaced or new_stand_in(is_directory=is_directory)
        yield Step("rmdir" if S_ISDIR(removed.mode) else "unlink", (path,), {path: removed}, gone)
    else:
        # To its watchers, a replaced file was renamed over, from a directory that nobody watches.
        if source := event.old_path or (displaced and SECRET + b"/new"):
            moved = gone.get(source) or new_stand_in(is_directory=False)
            yield Step("rename", (source, path), {source: moved, path: displaced}, gone)
        if event.has_new_contents:
            yield Step("write" if event.stat.is_file else "modify", (path,), {}, gone)
        if event.has_new_permissions:
            yield Step("attrib", (path,), {}, gone)


def _attributes(inode: GoneInode) -> Attributes:
    """A program may have it open, and the kernel would drop that program's pages at another size or time."""
    stat = inode.stat
    return stand_in(inode.ino)._replace(mode=stat.mode | 0o700, size=stat.size, mtime_ns=stat.mtime_ns)
