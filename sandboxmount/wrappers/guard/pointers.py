"""The files that hold a path for git to follow. The sandbox stores its own paths, and git here is shown the mount's."""

import posixpath
from urllib.parse import quote_from_bytes, unquote_to_bytes

from sandboxmount.remote import paths
from sandboxmount.vfs import link_rule
from sandboxmount.wrappers.guard.approvals import Item
from sandboxmount.wrappers.guard.directories import GuardedFile
from sandboxmount.wrappers.guard.layout import Kind
from sandboxmount.wrappers.guard.view import Context, Shown, Written

GITDIR = b"gitdir: "
_MOST_ALTERNATES = 1000


async def show(context: Context, file: GuardedFile, stored: bytes) -> Shown:
    if file.kind is Kind.GITFILE and not stored.startswith(GITDIR.rstrip()):
        return Shown(stored)
    if stored.count(b"\n") > _MOST_ALTERNATES:
        return Shown(None)
    shown, hidden = [], []
    here: bytes
    for prefix, path, ending in _parts(file, stored):
        item = Item(file.directory, file.name, path)
        if not path:
            here = path
        elif context.approvals.is_own(item):
            here = path[path.startswith(b"//") :]
        elif inside := await _inside(context, file, path):
            here = inside
        elif item in context.approvals:
            here = path
        elif file.kind is Kind.BACKLINK:
            here = context.stand_ins.worktree(path)
        else:
            here = _nowhere(context) + quote_from_bytes(path).replace("..", "%2E%2E").encode()
            hidden.append(item)
        shown.append(prefix + here + ending)
    return Shown(b"".join(shown), tuple(hidden))


def store(context: Context, file: GuardedFile, written: bytes) -> Written:
    """A path of this machine that would be taken for one below the root gets a second slash, which git ignores."""
    if file.kind is Kind.GITFILE and not written.startswith(GITDIR):
        return Written(written)
    stored, typed = [], []
    for prefix, path, ending in _parts(file, written):
        there = _stood_for(context, path) or context.files.to_sandbox(path)
        if there is None and path.startswith(b"/") and not context.stand_ins.holds(path):
            there = b"/" * (context.files.is_below_root(path) or path.startswith(b"//")) + path
            typed.append(Item(file.directory, file.name, there))
        stored.append(prefix + (there or path) + ending)
    return Written(b"".join(stored), tuple(typed))


def _nowhere(context: Context) -> bytes:
    """The hidden path follows this, with no ".." that could remove it."""
    return context.files.here(b"/" + link_rule.BLOCKED) + b"/"


def _stood_for(context: Context, path: bytes) -> bytes | None:
    """The stored path, if we showed this one in its place."""
    if path.startswith(nowhere := _nowhere(context)):
        return unquote_to_bytes(path.removeprefix(nowhere))
    return context.stand_ins.stored_worktree(path)


def _parts(file: GuardedFile, text: bytes) -> list[tuple[bytes, bytes, bytes]]:
    """Each path, with what comes before and after it."""
    parts = []
    for line in text.splitlines(keepends=True) if file.kind is Kind.ALTERNATES else [text]:
        body = line.rstrip(b"\r\n")
        prefix = GITDIR if file.kind is Kind.GITFILE and body.startswith(GITDIR) else b""
        parts.append((prefix, body.removeprefix(prefix), line[len(body) :]))
    return parts


async def _inside(context: Context, file: GuardedFile, path: bytes) -> bytes | None:
    is_alternate = file.kind is Kind.ALTERNATES
    base = paths.parent(file.directory) if is_alternate else file.directory
    if path.startswith((b"//", b'"', b"gitdir:")) or (target := await context.files.resolve(base, path)) is None:
        return None
    # Git takes a relative `core.worktree` of the common directory from this one, so this one must be no higher.
    if file.kind is Kind.COMMONDIR and target.count(b"/") - (target == b"/") > base.count(b"/") - (base == b"/"):
        return None
    context.directories.note_pointer(target, to_git_directory=file.kind in (Kind.GITFILE, Kind.COMMONDIR))
    if is_alternate:
        context.directories.note_pointer(paths.join(target, b"info"), to_git_directory=False)
    # A relative path stays so where it can, since the repository may be copied.
    is_plain = not is_alternate and path == posixpath.relpath(target, base) and not path.startswith(b" ")
    return path if is_plain else context.files.here(target)
