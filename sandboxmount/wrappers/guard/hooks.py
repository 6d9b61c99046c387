"""Where a hook runs: in the sandbox, unless the user has trusted its text or that is git-lfs's own."""

import re

from sandboxmount.remote import paths
from sandboxmount.wrappers.guard.approvals import Item
from sandboxmount.wrappers.guard.directories import GuardedFile
from sandboxmount.wrappers.guard.held_files import Held
from sandboxmount.wrappers.guard.view import LONGEST_TEXT, Context

# Its releases differ only in the message. We run our own command, and none of this text.
_STOCK_LFS = re.compile(
    rb'#!/bin/sh\n(command -v git-lfs >/dev/null 2>&1 \|\| \{ [^\n]*; exit 2; \}\n)?git lfs ([a-z-]+) "\$@"\n*'
)
_LFS_HOOKS = (b"pre-push", b"post-checkout", b"post-commit", b"post-merge")
_PRE_COMMIT_PYTHON = re.compile(rb"(?m)^INSTALL_PYTHON=.*\n")


async def text_to_run_here(context: Context, path: bytes) -> bytes | None:
    if (item := await item_of(context, path)) is None:
        return None
    if is_stock_lfs(item):
        return b'#!/bin/sh\ngit lfs %s "$@"\n' % item.name
    return item.text if item in context.approvals else None


async def item_of(context: Context, path: bytes) -> Item | None:
    """None unless the mount has an executable file there, of a size that someone could read."""
    files = context.files
    target, directory = await files.resolve(path, b""), await files.resolve(paths.parent(path), b"")
    if not (target and directory and (found := await files.stat(target))):
        return None
    text = await files.read(target, LONGEST_TEXT) if found.mode & 0o111 and found.size <= LONGEST_TEXT else None
    return None if text is None else Item(directory, paths.split(path)[1], text)


def is_stock_lfs(item: Item) -> bool:
    found = _STOCK_LFS.fullmatch(item.text)
    return found is not None and found[2] == item.name and item.name in _LFS_HOOKS


class _Reinstalled(Held):
    python = b""

    def as_stored(self, shown: bytes) -> bytes:
        return _PRE_COMMIT_PYTHON.sub(lambda _: self.python, shown, count=1)


async def reinstalled(context: Context, file: GuardedFile, ino: int) -> Held | None:
    """`pre-commit install` writes its Python's path into a hook. Hooks run in the sandbox, so the path there stays."""
    item = await item_of(context, file.path)
    if not (item and (found := _PRE_COMMIT_PYTHON.search(item.text))):
        return None
    held = _Reinstalled(ino, b"", b"")
    held.python = found[0]
    return held
