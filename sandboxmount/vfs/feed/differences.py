"""Turns the differences between snapshots and listings into events.

A snapshot takes in each change as its event is yielded. So a caller may stop at any point, and the next comparison
finds the rest.
"""

from collections.abc import Hashable, Iterator
from stat import S_IFMT
from typing import NamedTuple

from sandboxmount.remote import Entries, Stat, paths
from sandboxmount.vfs.events import FileEvent, FileEventKind
from sandboxmount.vfs.feed.snapshots import Snapshots


class Difference(NamedTuple):
    path: bytes
    before: Stat | None
    after: Stat | None


def differences(directory: bytes, snapshot: Entries, listing: Entries) -> list[Difference]:
    names = [name for name in snapshot if name not in listing]
    names += [name for name, stat in listing.items() if (old := snapshot.get(name)) is not stat and old != stat]
    return [Difference(paths.join(directory, name), snapshot.get(name), listing.get(name)) for name in names]


def events_of(found: list[Difference], snapshots: Snapshots, *, renames_directories: bool) -> Iterator[FileEvent]:
    """Without `renames_directories`, a renamed directory is removed and created."""
    yield from _renames(found, snapshots, renames_directories)
    for path, _, after in found:
        if snapshots.entries(paths.parent(path)) is None:
            continue  # Its directory has just been removed or renamed.
        before = snapshots.stat(path)
        if before and not (after and S_IFMT(before.mode) == S_IFMT(after.mode)):
            yield from _removal(path, before, snapshots)
            before = None
        if after:
            snapshots.record(path, after)
            if event := _modification(path, before, after) if before else FileEvent(FileEventKind.CREATED, path, after):
                yield event


def _renames(found: list[Difference], snapshots: Snapshots, with_directories: bool) -> Iterator[FileEvent]:
    moved = [each for each in found if _file_key(each.before) != _file_key(each.after)]
    sources = {key: each for each in moved if (key := _file_key(each.before))}
    for path, displaced, after in moved if sources else ():
        source = sources.get(_file_key(after))
        if not (after and source and source.before) or (after.is_directory and (displaced or not with_directories)):
            continue
        is_possible = snapshots.entries(paths.parent(path)) is not None and not (displaced and displaced.is_directory)
        if is_possible and snapshots.stat(source.path) is source.before and not paths.within(path, source.path):
            snapshots.rename(source.path, path)
            snapshots.record(path, source.before._replace(ctime_ns=after.ctime_ns))  # The rename itself moved that.
            yield FileEvent(FileEventKind.RENAMED, path, after, source.path)


def _file_key(stat: Stat | None) -> Hashable:
    """What a renamed file keeps, or None if that is unknown. An inode number alone may have been used again."""
    if not (stat and stat.inode):
        return None
    return S_IFMT(stat.mode), stat.identity, None if stat.birth_ns else (stat.size, stat.mtime_ns)


def _removal(path: bytes, stat: Stat, snapshots: Snapshots) -> Iterator[FileEvent]:
    """What a directory held goes first, as it does on a local disk."""
    for directory in reversed(snapshots.below(path)):
        for name, inner in list((snapshots.entries(directory) or {}).items()):
            snapshots.record(paths.join(directory, name), None)
            yield FileEvent(FileEventKind.REMOVED, paths.join(directory, name), inner)
        snapshots.drop(directory)
    snapshots.record(path, None)
    yield FileEvent(FileEventKind.REMOVED, path, stat)


def _modification(path: bytes, before: Stat, after: Stat) -> FileEvent | None:
    """A directory belongs to its path, and what happens inside it has events of its own."""
    has_new_permissions = (before.mode, before.uid, before.gid) != (after.mode, after.uid, after.gid)
    # If nothing else explains a new ctime, the file was rewritten and given its old mtime.
    has_unexplained_ctime = before.ctime_ns != after.ctime_ns and before.links == after.links
    has_new_contents = not after.is_directory and (
        (before.identity, before.size, before.mtime_ns) != (after.identity, after.size, after.mtime_ns)
        or (has_unexplained_ctime and not has_new_permissions)
    )
    if has_new_contents or has_new_permissions:
        return FileEvent(FileEventKind.MODIFIED, path, after, None, has_new_contents, has_new_permissions)
    return None
