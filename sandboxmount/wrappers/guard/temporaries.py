"""Files that are written under another name and then renamed to one of git's, as by `sed -i`."""

import hashlib
import os

import cachetools

from sandboxmount.vfs.api import NO_CALLER, Filesystem
from sandboxmount.wrappers.git import commands
from sandboxmount.wrappers.guard.authors import Author, Authors
from sandboxmount.wrappers.guard.directories import GuardedFile
from sandboxmount.wrappers.guard.held_files import Held
from sandboxmount.wrappers.guard.layout import Kind
from sandboxmount.wrappers.guard.rules import Edited
from sandboxmount.wrappers.guard.view import LONGEST_TEXT, MOST_REMEMBERED, Context


class Temporaries:
    def __init__(self, fs: Filesystem, context: Context, authors: Authors) -> None:
        self._fs = fs
        self._context = context
        self._authors = authors
        # By inode, the latest new files. Those of other tools in a git directory have a hash of what was written.
        self._made_here = cachetools.FIFOCache[int, "hashlib._Hash | None"](MOST_REMEMBERED)
        self._hashes: dict[int, hashlib._Hash] = {}  # By handle.

    def note_create(self, path: bytes, ino: int, handle: int) -> None:
        self._made_here[ino] = None
        if (place := self._context.directories.file_at(path)) and place.kind is Kind.UNKNOWN:
            self._made_here[ino] = self._hashes[handle] = hashlib.sha256()

    def note_write(self, handle: int, data: bytes) -> None:
        if written := self._hashes.get(handle):
            written.update(data)

    def note_release(self, handle: int) -> None:
        self._hashes.pop(handle, None)

    async def translate(self, caller: int, path: bytes, file: GuardedFile) -> None:
        """It is about to become that file. One of git's that was only moved aside stays as it is."""
        async with self._context.files.inode(path) as ino:
            found = await self._fs.getattr(NO_CALLER, ino)
            if ino not in self._made_here or found.size > LONGEST_TEXT:
                return
            written = self._made_here.pop(ino)
            handle = (await self._fs.open(NO_CALLER, ino, os.O_RDWR)).handle
            try:
                text = await self._context.files.read_open(handle, LONGEST_TEXT)
                is_intact = written and written.digest() == hashlib.sha256(text).digest()  # The sandbox can write too.
                is_own = is_intact and not commands.is_git_or_helper(caller) and self._authors.is_editing(caller, file)
                held = Edited(self._context, file, Author.USER if is_own else Author.OTHER, Held(ino, text, text))
                await held.store(self._fs, handle, text)
                held.note_flush()
                await self._fs.flush(handle)
            finally:
                await self._fs.release(handle)
