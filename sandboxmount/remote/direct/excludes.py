"""Has git ignore our copies, with Kit's file calls alone. tests/remote/test_excludes.py has the rule."""

import posixpath
from contextlib import suppress

from sandboxmount.remote import paths
from sandboxmount.remote.direct.files import Files
from sandboxmount.remote.errors import BadReply

_PATTERNS = (b"*.conflict-2*Z", b"*.replaced-2*Z")
_MOST_BYTES = 1 << 20


async def exclude_copy(files: Files, path: bytes) -> None:
    """Call this before the copy is made. It fails only if the sandbox does not answer."""
    if b".git" in path.split(b"/"):
        return
    with suppress(OSError, BadReply):
        if common := await _common_directory(files, path):
            exclude = paths.join(common, b"info/exclude")
            found = await files.find(exclude)
            if found is None or found.is_file:
                text = await files.read(exclude, _MOST_BYTES) if found else b""
                if missing := [pattern for pattern in _PATTERNS if pattern not in text.split(b"\n")]:
                    await files.write(exclude, b"\n".join([text, *missing, b""]))


async def _common_directory(files: Files, path: bytes) -> bytes | None:
    for directory in paths.ancestors(path):
        git = paths.join(directory, b".git")
        git = await _named_by(files, git) or git
        if await files.find(paths.join(git, b"HEAD")):
            return await _named_by(files, paths.join(git, b"commondir")) or git
    return None


async def _named_by(files: Files, pointer: bytes) -> bytes | None:
    """None unless it is a file that holds a path."""
    found = await files.find(pointer)
    if not (found and found.is_file):
        return None
    line = (await files.read(pointer, _MOST_BYTES)).partition(b"\n")[0].rstrip(b"\r").removeprefix(b"gitdir: ")
    return None if b"\0" in line else posixpath.normpath(posixpath.join(paths.parent(pointer), line))
