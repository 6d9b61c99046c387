"""Listing directories and trees.

A frame's head has one `[parent, name, count, complete]` for each run of entries. `parent` numbers an earlier listing
of this reply; if it is None, `name` is an index into the directories asked for. The blob holds every entry's packed
stat, then every name and then every symlink's target, each ended by NUL.
"""

from __future__ import annotations

import errno
import os
import time
from collections import deque
from contextlib import suppress
from itertools import islice
from stat import S_IFDIR, S_IFLNK

from . import protocol, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .channel import Reply
    from .frames import Frame, Head

_PATH_MAX = 4095
_DEVICE = 7  # Its place in `protocol.STAT`.
_FRAME_ENTRIES = 2048
_FRAME_RUNS = 256
_COUNTING_SECONDS = 2.0
_NAMES_PER_STAT = 10  # Reading this many names costs about as much as one stat.


class _Listing:
    """Raises EOVERFLOW before it stats anything, if there are more than `limit` entries."""

    def __init__(self, path: bytes, limit: int, device: int | None = None) -> None:
        self._descriptor = _open_directory(path)
        try:
            # Through ".", this fails for a directory that can be read but not searched.
            self.device = os.stat(".", dir_fd=self._descriptor).st_dev
            if device not in (None, self.device):
                raise stats.failure(errno.EXDEV)
            with os.scandir(self._descriptor) as entries:
                self.names = [entry.name for entry in islice(entries, limit + 1)]
            if len(self.names) > limit:
                raise stats.failure(errno.EOVERFLOW)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._descriptor)

    def add_to(self, frame: _FrameBuilder, names: list[str]) -> list[str]:
        """Returns the names of the subdirectories on this device."""
        descriptor, pack, fields = self._descriptor, protocol.STAT.pack, stats.fields
        subdirectories = []
        for name in names:
            try:
                found = fields(os.fsencode(name), descriptor)
            except OSError:  # Removed meanwhile, or the mount point of something broken.
                continue
            frame.names.append(name)
            frame.stats.append(pack(*found))
            kind = found[0] & 0o170000
            if kind == S_IFLNK:
                frame.targets.append(self._target(name))
            elif kind == S_IFDIR and found[_DEVICE] == self.device:
                subdirectories.append(name)
        return subdirectories

    def _target(self, name: str) -> str:
        with suppress(OSError):
            target = os.readlink(name, dir_fd=self._descriptor)
            if len(os.fsencode(target)) <= protocol.MAX_LISTED_TARGET:
                return target
        return ""


def _open_directory(path: bytes) -> int:
    try:
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno == errno.ELOOP and os.path.islink(path):
            raise stats.failure(errno.ENOTDIR) from error
        raise


class _FrameBuilder:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._runs: list[object] = []
        self.stats: list[bytes] = []
        self.names: list[str] = []
        self.targets: list[str] = []

    def add(self, listing: _Listing, parent: int | None, name: str | int) -> list[str]:
        """Sends frames as they fill, and closes the listing. Returns its subdirectories."""
        subdirectories = []
        try:
            for start in range(0, len(listing.names) or 1, _FRAME_ENTRIES):
                if start or len(self.names) >= _FRAME_ENTRIES or len(self._runs) >= _FRAME_RUNS:
                    self._reply.send(*self.take())
                before, end = len(self.names), start + _FRAME_ENTRIES
                subdirectories += listing.add_to(self, listing.names[start:end])
                self._runs.append((parent, name, len(self.names) - before, end >= len(listing.names)))
        finally:
            listing.close()
        return subdirectories

    def take(self) -> Frame:
        head = {"runs": self._runs}
        blob = b"".join(self.stats) + os.fsencode("\0".join([*self.names, *self.targets, ""]))
        self._runs, self.stats, self.names, self.targets = [], [], [], []
        return head, blob


def scan(request: Head, reply: Reply) -> Frame:
    asked = [path.encode("latin-1") for path in request["directories"]]
    frame = _FrameBuilder(reply)
    first = _Listing(asked[0], request["most"])
    budget = request["budget"] - len(first.names)
    # Path, depth, and how the frame names it.
    queue: deque[tuple[bytes, int, int | None, str | int]] = deque(
        (path, 0, None, index) for index, path in enumerate(asked)
    )
    skip = {name.encode("latin-1") for name in request["skip"]}
    seen = set()
    listed = 0
    while queue and (budget > 0 or not listed):
        path, depth, parent, name = queue.popleft()
        if path in seen:
            continue
        seen.add(path)
        try:
            listing = _list_extra(path, min(budget, request["most"]), first.device) if listed else first
        except OSError as error:
            if error.errno == errno.EOVERFLOW:  # Its names were read for nothing.
                budget -= budget // _NAMES_PER_STAT + 1
            continue
        subdirectories = frame.add(listing, parent, name)
        if listed:
            budget -= len(listing.names)
        if request["descend"] and depth < protocol.MAX_DEPTH and budget > 0:
            for child in map(os.fsencode, subdirectories):
                if child not in skip:
                    queue.append((os.path.join(path, child), depth + 1, listed, child.decode("latin-1")))
        if not listed and queue and budget > 0:
            reply.send(*frame.take())  # Someone is waiting for this one.
        listed += 1
    return frame.take()


def _list_extra(path: bytes, limit: int, device: int) -> _Listing:
    if len(path) > _PATH_MAX or stats.is_pseudo(path):
        raise stats.failure(errno.ENOTSUP)
    return _Listing(path, limit, device)


def count_directories(top: bytes, limit: int) -> int:
    deadline = time.monotonic() + _COUNTING_SECONDS
    count, unlisted = 1, [top]
    while unlisted:
        path = unlisted.pop()
        if stats.is_pseudo(path):
            return limit
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        count += 1
                        unlisted.append(entry.path)
                    if count >= limit or time.monotonic() > deadline:
                        return limit
        except OSError as error:
            if path == top or error.errno != errno.ENOENT:
                return limit
    return min(count, limit)
