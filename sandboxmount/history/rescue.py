"""Writes out the newest that this machine has of a sandbox: unsent changes, then the cache, then the history."""

import os
import stat
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO

from sandboxmount import vfs
from sandboxmount.history.export import Export
from sandboxmount.history.files import Files
from sandboxmount.history.records import DIRECTORY, FILE, IGNORED, LINK, Version
from sandboxmount.history.store import Store
from sandboxmount.remote import MAX_READ, paths
from sandboxmount.vfs.api import NO_CALLER, Attributes
from sandboxmount.vfs.git_files import UNTRUSTED, could_be_head

_NOT_HERE = "this machine never had all of it"


class Rescue:
    """Call its methods in order. Each writes only the paths that no earlier one has."""

    def __init__(self, destination: Path, root: bytes) -> None:
        self.export = Export(destination, root)
        self._destination = destination
        self._root = root
        self._written: set[bytes] = set()
        self._listed: dict[bytes, Attributes] = {}  # Files that are known to exist, and are not cached whole.

    def add_unsent(self, manifest: list[dict[str, object]], exported: Path, *, only_parked: bool) -> None:
        """`vfs.export_changes` gives a file its plain name only if it has the last and whole contents."""
        for entry in manifest:
            name = str(entry.get("file"))
            is_whole = (
                entry["change"] == "write" and name.startswith("files/") and not name.endswith((".earlier", ".damaged"))
            )
            if is_whole and (entry["parked"] or not only_parked):
                file, path = exported / name, os.fsencode(name.removeprefix("files"))
                if paths.within(path, self._root):
                    with file.open("rb") as opened:
                        if could_be_head(plain := path.removesuffix(UNTRUSTED), opened):
                            path = plain
                        self._write(Version(FILE, path, mode=file.stat().st_mode & 0o777), opened)

    async def add_cached(self, fs: vfs.Filesystem) -> None:
        """The filesystem has no link, and shows the queued changes."""
        async for path, shown in self._walk(fs, vfs.ROOT, self._root):
            try:
                if stat.S_ISLNK(shown.mode):
                    self._write(Version(LINK, path), (await fs.readlink(NO_CALLER, shown.ino)).stored)
                elif stat.S_ISREG(shown.mode) and path not in self._written:
                    with tempfile.TemporaryFile(dir=self._destination) as whole:
                        await _read(fs, shown, whole)
                        self._write(Version(FILE, path, mode=shown.mode & 0o777), whole)
            except OSError:
                self._listed[path] = shown
                self.export.problems[path] = _NOT_HERE

    def add_history(self, store: Store) -> None:
        timeline = store.load()
        for path in timeline.paths(self._root):
            last = next((each for each in timeline.versions(path) if each.kind != IGNORED), None)
            if path in self._written or not (last and last.exists):
                continue
            if last.kind == DIRECTORY:
                self._write(last, b"")
                continue
            self.export.problems[path] = store.why_missing(last)
            for version in timeline.versions(path):
                if (data := store.read(version)) is not None:
                    del self.export.problems[path]
                    self._write(version, data)
                    if version.state != last.state or _is_outdated(version, self._listed.get(path)):
                        self.export.problems.setdefault(path, "the copy is of an older version")
                    break

    def add_overwritten_saves(self, store: Store, directory: Path) -> int:
        """Your last save of each file that the rescued tree has otherwise, or lacks. Returns how many."""
        export, rescued = Export(directory, self._root), Files(self._destination, self._root)
        for save in store.timeline.last_saves(self._root):
            if rescued.look(save.path, save.size)[0].digest != save.digest and (data := store.read(save)) is not None:
                export.write(save, data)
        return export.files

    def _write(self, version: Version, data: bytes | BinaryIO) -> None:
        if version.path not in self._written:
            self._written.add(version.path)
            self.export.write(version, data)

    async def _walk(self, fs: vfs.Filesystem, ino: int, directory: bytes) -> AsyncIterator[tuple[bytes, Attributes]]:
        entries: dict[bytes, Attributes] = {}

        def add(name: bytes, shown: Attributes, _: int) -> bool:
            entries[name] = shown
            return True

        try:
            handle = (await fs.opendir(NO_CALLER, ino)).handle
            await fs.readdir(handle, 0, add)
            await fs.releasedir(handle)
        except OSError:
            self.export.problems[directory] = "this machine has no listing of it, so it may have held more"
        for name in sorted(entries.keys() - {b".", b".."}):
            path, shown = paths.join(directory, name), entries[name]
            if stat.S_ISDIR(shown.mode):
                self._write(Version(DIRECTORY, path, mode=shown.mode & 0o777), b"")
                async for below in self._walk(fs, shown.ino, path):
                    yield below
            else:
                yield path, shown


async def _read(fs: vfs.Filesystem, shown: Attributes, copy: BinaryIO) -> None:
    handle = (await fs.open(NO_CALLER, shown.ino, os.O_RDONLY)).handle
    try:
        for offset in range(0, shown.size, MAX_READ):
            copy.write(await fs.read(handle, offset, MAX_READ))
        copy.seek(0)
    finally:
        await fs.release(handle)


def _is_outdated(version: Version, listed: Attributes | None) -> bool:
    if listed is None:
        return False
    if version.stamp:
        return version.stamp.split()[1:3] != [str(listed.size), str(listed.mtime_ns)]
    return listed.size != version.size or listed.mtime_ns > version.time_ns + 10**9
