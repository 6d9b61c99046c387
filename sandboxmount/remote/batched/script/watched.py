"""The directories that the mount has asked us to watch, and what there is to tell it about them.

The mount gives each a number. A listing also holds the times of its subdirectories, which move with no event in the
directory itself. So the subdirectories are watched too, with no number, and only for their names. So are the
directories above, since one hears nothing of a move further up, nor of its own removal while a program has it open.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from . import inotify, protocol, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from .frames import Head

_FOR_NAMES = inotify.NAMED | inotify.SELF_GONE
_FOR_ALL = _FOR_NAMES | inotify.ALTERED
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_ENTRIES_PER_STEP = 256
_MOST_EVENTS = 500  # In one report. Past that, the busiest directories are reported as a whole.


class News:
    """What has yet to be sent. `protocol` describes each part."""

    def __init__(self) -> None:
        self.events: dict[int, dict[bytes, bool]] = {}
        self.trees: set[tuple[int, bytes]] = set()  # The events that stand for a whole tree.
        self.touched: set[tuple[int, bytes]] = set()
        self.ended: list[int] = []
        self.refused: list[int] = []
        self.digests: dict[int, str] = {}
        self.has_overflowed = False

    def add_event(self, number: int, name: bytes, is_about_name: bool) -> None:
        names = self.events.setdefault(number, {})
        names[name] = is_about_name or names.get(name, False)

    def report(self) -> Head:
        count, changed = sum(map(len, self.events.values())), []
        for number, names in sorted(self.events.items(), key=lambda item: -len(item[1])):
            if count > _MOST_EVENTS and len(names) > 1:
                count -= len(names)
                changed.append(number)
                self.events[number] = {b"": False, **{name: True for name in names if (number, name) in self.trees}}
        parts = {
            "events": [
                (number, name.decode("latin-1"), is_about_name)
                for number, names in self.events.items()
                for name, is_about_name in names.items()
            ],
            "touched": [(number, name.decode("latin-1")) for number, name in self.touched],
            "changed": changed,
            "ended": self.ended,
            "refused": self.refused,
            "digests": list(self.digests.items()),
            "overflowed": self.has_overflowed,
        }
        return {key: part for key, part in parts.items() if part}


class Directory:
    __slots__ = ("children", "digest", "name", "number", "parent", "path", "watch")

    def __init__(self, parent: Directory | None, name: bytes) -> None:
        self.parent, self.name = parent, name
        self.path: bytes = os.path.join(parent.path, name) if parent else b"/"
        self.children: dict[bytes, Directory] = {}  # Those that are watched, or lead to one that is.
        self.watch = self.number = 0
        self.digest = ""  # As last reported.

    def child(self, name: bytes) -> Directory:
        if name not in self.children:
            self.children[name] = Directory(self, name)
        return self.children[name]


class Watched:
    def __init__(self, kernel: inotify.Inotify, skip: set[bytes]) -> None:
        """Subdirectories whose names are in `skip` are not shown by the mount, unless they are in `.git`."""
        self.news = News()
        self.numbered: dict[int, Directory] = {}
        self._kernel = kernel
        self._skip = skip
        self._top = Directory(None, b"")
        self._by_watch: dict[int, list[Directory]] = {}  # Several paths can lead to one directory.

    def add(self, number: int, path: bytes) -> Iterator[None]:
        """Watch the directory and then report its digest, in short steps."""
        directory = self._top
        for name in filter(None, path.split(b"/")):
            if not directory.watch:
                with suppress(OSError):  # A sweep finds what this would have told.
                    self._watch(directory, _FOR_NAMES)
            directory = directory.child(name)
        try:
            self._watch(directory, _FOR_ALL)
        except OSError as error:
            (self.news.ended if error.errno in _NOT_THERE else self.news.refused).append(number)
            self._prune(directory)
            return
        directory.number = number
        self.numbered[number] = directory
        yield from self.check(number, is_awaited=True)

    def check(self, number: int, *, is_awaited: bool = False) -> Iterator[None]:
        """Report the directory's digest if that is new or awaited, in short steps."""
        directory = self.numbered.get(number)
        if directory is None:
            return
        rows = []
        try:
            self._watch(directory, _FOR_ALL)
            descriptor = os.open(directory.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                with os.scandir(descriptor) as entries:
                    for count, entry in enumerate(entries, 1):
                        if directory.number != number:
                            return
                        name = os.fsencode(entry.name)
                        if entry.is_dir(follow_symlinks=False):
                            self._watch_subdirectory(directory, name)
                        try:  # noqa: SIM105
                            rows.append((name, stats.fields(name, descriptor)))
                        except OSError:  # A listing leaves it out too.
                            pass
                        if count % _ENTRIES_PER_STEP == 0:
                            yield
            finally:
                os.close(descriptor)
        except OSError as error:
            if directory.number == number and error.errno in _NOT_THERE:
                self._replace(directory)
            else:
                self._refuse(number)
            return
        self.report_digest(number, protocol.digest(rows), is_awaited=is_awaited)

    def report_digest(self, number: int, digest: str, *, is_awaited: bool) -> None:
        directory = self.numbered.get(number)
        if directory and (is_awaited or digest != directory.digest):
            directory.digest = self.news.digests[number] = digest

    def _refuse(self, number: int) -> None:
        if number in self.numbered:
            self.news.refused.append(number)
            self.release(number)

    def release(self, number: int) -> None:
        directory = self.numbered.pop(number, None)
        if directory is not None:
            directory.number = 0
            self.news.digests.pop(number, None)
            for each in (*directory.children.values(), directory):
                self._prune(each)

    def take_news(self) -> News:
        news, self.news = self.news, News()
        return news

    def take_event(self, watch: int, mask: int, name: bytes) -> None:
        self.news.has_overflowed |= bool(mask & inotify.OVERFLOW)
        for directory in tuple(self._by_watch.get(watch, ())):
            if mask & inotify.SELF_GONE:
                self._replace(directory)
            elif not name:
                self._report_own(directory, False)
            elif directory.number:
                self.news.add_event(directory.number, name, bool(mask & inotify.NAMED))
            elif mask & inotify.NAMED and directory.parent and directory.parent.number:
                self.news.touched.add((directory.parent.number, directory.name))
            if mask & inotify.NAMED and name in directory.children:
                self._replace(directory.children[name])
            elif name and mask & inotify.IS_DIRECTORY:  # It is new, or a new mode may have made it readable.
                self._keep_subdirectory(directory, name)

    def _report_own(self, directory: Directory, is_about_name: bool) -> None:
        parent = directory.parent
        number, name = (parent.number, directory.name) if parent and parent.number else (directory.number, b"")
        if number:
            self.news.add_event(number, name, is_about_name)
            if is_about_name and directory.number:
                self.news.trees.add((number, name))

    def _watch(self, directory: Directory, mask: int) -> None:
        watch = self._kernel.add(directory.path, mask)
        if watch != directory.watch:
            self._by_watch.setdefault(watch, []).append(directory)
            if directory.watch:  # The path leads to another directory now, and we have not heard.
                self._end(directory)
            directory.watch = watch

    def _watch_subdirectory(self, parent: Directory, name: bytes) -> None:
        """Raises OSError only if there is no watch to spare."""
        if not parent.number or (name in self._skip and b"/.git/" not in parent.path + b"/"):
            return
        directory = parent.child(name)
        try:
            if not stats.is_pseudo(directory.path):
                self._watch(directory, _FOR_NAMES)
        except OSError as error:
            self._prune(directory)
            if error.errno in (errno.ENOSPC, errno.ENOMEM):
                raise

    def _keep_subdirectory(self, parent: Directory, name: bytes) -> None:
        try:
            self._watch_subdirectory(parent, name)
        except OSError:
            self._refuse(parent.number)

    def _replace(self, directory: Directory) -> None:
        """Its path leads to another directory now, or to none."""
        self._end(directory)
        self._prune(directory)
        if directory.parent:
            self._keep_subdirectory(directory.parent, directory.name)

    def _end(self, top: Directory) -> None:
        """One event about the top's name stands for all that has happened below it."""
        tree = [top]
        for directory in tree:
            tree += directory.children.values()
        for directory in reversed(tree):
            self.news.events.pop(directory.number, None)
            self._report_own(directory, True)
            if directory.number:
                self.news.ended.append(directory.number)
                self.news.digests.pop(directory.number, None)
                del self.numbered[directory.number]
            directory.number = 0
            directory.children.clear()
            self._unwatch(directory)

    def _prune(self, directory: Directory) -> None:
        """Give up its watch and its place in the tree, if nothing needs them."""
        while not (directory.number or directory.children):
            parent = directory.parent
            if directory.watch and parent and parent.number:
                return
            self._unwatch(directory)
            if parent is None:
                return
            if parent.children.get(directory.name) is directory:
                del parent.children[directory.name]
            directory = parent

    def _unwatch(self, directory: Directory) -> None:
        watch, directory.watch = directory.watch, 0
        if watch:
            self._by_watch[watch].remove(directory)
            if not self._by_watch[watch]:
                del self._by_watch[watch]
                self._kernel.remove(watch)
