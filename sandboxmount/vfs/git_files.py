"""All that `vfs` knows of git: which of its files may be changed with no link, and what they mean.

Git moves a ref into `packed-refs`, and rewrites the index, with no change of meaning. So a version cannot tell whether
the sandbox has changed one of these, and a digest of the meaning is compared instead. Any of the bytes may be forged.
"""

import hashlib
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from sandboxmount.vfs import git_index

Read = Callable[[bytes], Awaitable[bytes | None]]
"""Gives the bytes of the file at a path, or None if there is none."""

_PATH = re.compile(rb"((.*?\.git(?:/modules/.+?)??)(?:/worktrees/[^/]+)?)/((?:refs|logs|objects)/.+|[^/]+)", re.DOTALL)
_OBJECT = re.compile(rb"objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[0-9a-f]+\.\w+)")
_PRUNED_DIRECTORY = re.compile(rb"objects/[0-9a-f]{2}|(logs/)?refs/[^/]+/.+")
# Housekeeping removes files in the belief that it knows all that the repository holds.
_HOUSEKEEPING = re.compile(rb"objects/.*\.lock|gc\.pid\.lock|shallow\.lock|packed-refs\.new")
_SYMBOLIC = b"ref: "
_START_OF_HEAD = re.compile(rb"ref:|refs/|[0-9a-fA-F]{40}")

UNTRUSTED = b".untrusted"  # Outside the mount, this ends each name by which git would find a repository.


class GitFile(NamedTuple):
    directory: bytes  # That of its worktree, which holds HEAD and the index.
    common: bytes  # That which holds the objects and the branches.
    name: bytes  # From `directory`.

    @property
    def path(self) -> bytes:
        return self.directory + b"/" + self.name

    @property
    def objects(self) -> bytes:
        return self.common + b"/objects"

    def compared_with(self, directory: bytes) -> tuple[bytes, ...]:
        """The paths that are read or locked to deliver a change to it, which git made in that worktree."""
        locked = (self.path, directory + b"/HEAD", directory + b"/index")
        return self.common + b"/refs", *locked, *(path + b".lock" for path in locked)

    @property
    def is_object(self) -> bool:
        """Whether its name is a hash of what it holds."""
        return bool(_OBJECT.fullmatch(self.name))

    @property
    def is_pruned_when_empty(self) -> bool:
        return bool(_PRUNED_DIRECTORY.fullmatch(self.name))

    @property
    def is_housekeeping(self) -> bool:
        return bool(_HOUSEKEEPING.fullmatch(self.name))

    @property
    def is_scratch(self) -> bool:
        return self.name in (b"COMMIT_EDITMSG", b"TAG_EDITMSG")

    @property
    def ref_of_stack(self) -> bytes | None:
        """The stash's log is the list of stashes, so a line of it must go where the ref goes."""
        return self.common + b"/refs/stash" if self.name == b"logs/refs/stash" else None


def git_file(path: bytes) -> GitFile | None:
    match = _PATH.fullmatch(path) if b".git/" in path else None
    return GitFile(*match.groups()) if match else None


def could_be_head(path: bytes, contents: bytes | BinaryIO) -> bool:
    """Git takes a directory of any name for a repository, and obeys its config, but only if it has such a file or link.

    The name may be in any case, since some disks ignore that.
    """
    if path.rpartition(b"/")[2].upper() != b"HEAD":
        return False
    return bool(_START_OF_HEAD.match(contents if isinstance(contents, bytes) else os.pread(contents.fileno(), 40, 0)))


async def meaning(file: GitFile, read: Read) -> str:
    if file.name == b"index":
        return _digest(_index_entries(await read(file.path) or b""))
    return _digest(await (_ref(file, read) if file.name.startswith(b"refs/") else read(file.path)) or b"")


async def checkout(directory: bytes, file: GitFile, read: Read) -> str | None:
    """The meaning of HEAD, its branch and the index in a worktree's directory. None unless the file is one of them.

    They change together or not at all: a branch that moved without the index would be undone by the next commit.
    """
    head = await read(directory + b"/HEAD") or b""
    branch = file._replace(directory=file.common, name=head.removeprefix(_SYMBOLIC).strip())
    # The name comes from the sandbox, so it must not lead out of the refs.
    has_branch = branch.name.startswith(b"refs/") and b".." not in branch.name and b"\0" not in branch.name
    if file.name not in (b"HEAD", b"index") and not (has_branch and file == branch):
        return None
    commit = await meaning(branch, read) if has_branch else ""
    index = await meaning(file._replace(directory=directory, name=b"index"), read)
    return _digest(head + (commit + index).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


async def _ref(file: GitFile, read: Read) -> bytes | None:
    if (loose := await read(file.path)) is not None:
        return loose.strip()
    before, found, _ = (await read(file.common + b"/packed-refs") or b"").partition(b" " + file.name + b"\n")
    return before.rpartition(b"\n")[2] if found else None


def _index_entries(index: bytes) -> bytes:
    """Without the stats and caches that `git status` renews. An index that is not understood is compared whole."""
    if index[:8] in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3", b"DIRC\0\0\0\4"):
        for hash_size in git_index.HASH_SIZES:
            with suppress(git_index.TooLongError, *git_index.MALFORMED):
                return _without_stats(index, hash_size)
    return index


def _without_stats(index: bytes, hash_size: int) -> bytes:
    kept: list[bytes] = []
    end = 12
    for entry in git_index.entries(index, end, int.from_bytes(index[8:12]), hash_size):
        if not entry.has_stated_length:
            raise ValueError
        kept += index[entry.start + 24 : entry.start + 28], index[entry.start + 40 : entry.name_end + 1]
        end = entry.end
    if b"link" in git_index.extensions(index, end, hash_size):  # Another file has the rest of the entries.
        raise ValueError
    return b"".join(kept)
