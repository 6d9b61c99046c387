"""For each kind of file: what git is shown, and what is stored when that is written back."""

import errno
import functools
import os
import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import cachetools
import trio

from sandboxmount.remote import os_error
from sandboxmount.wrappers.git.digests import digest_of
from sandboxmount.wrappers.guard import config, index_entries, layout, pack_lists, pointers
from sandboxmount.wrappers.guard.approvals import Item
from sandboxmount.wrappers.guard.authors import Author
from sandboxmount.wrappers.guard.directories import GuardedFile
from sandboxmount.wrappers.guard.held_files import Held
from sandboxmount.wrappers.guard.layout import Kind
from sandboxmount.wrappers.guard.view import LONGEST_TEXT, MOST_LINES, Context, Shown, Written

_PLAIN_STEP = re.compile(
    rb"[ \t]*(#[^\r]*|(pick|revert|reword|edit|squash|fixup|drop|label|reset|merge|update-ref|[presfdltmu]) [^\r]*"
    rb"|break|b|noop|)\r?"
)
_HIDDEN_STEP = b"sandboxmount-hidden "  # Git knows no such step, so it will not go on.
_SMALL_INDEX = 1 << 16
_objections = cachetools.LRUCache[bytes, bytes | None](256)  # By the index's digest.


class Rule(NamedTuple):
    show: Callable[[Context, GuardedFile, bytes], Awaitable[Shown]]
    store: Callable[[Context, GuardedFile, bytes], Written] | None  # None if writes need no attention.
    longest: int = LONGEST_TEXT


async def _show_todo(context: Context, file: GuardedFile, stored: bytes) -> Shown:
    if stored.count(b"\n") > MOST_LINES:
        raise os_error(errno.EFBIG)
    steps = [Item(file.directory, file.name, line) for line in stored.split(b"\n")]
    hidden = dict.fromkeys(
        each for each in steps if not (_PLAIN_STEP.fullmatch(each.text) or each in context.approvals)
    )
    return Shown(b"\n".join(_HIDDEN_STEP * (each in hidden) + each.text for each in steps), tuple(hidden))


def _store_todo(context: Context, file: GuardedFile, written: bytes) -> Written:
    lines = written.split(b"\n")
    typed = [line for line in lines if not (_PLAIN_STEP.fullmatch(line) or line.startswith(_HIDDEN_STEP))]
    stored = b"\n".join(line.removeprefix(_HIDDEN_STEP) for line in lines)
    return Written(stored, tuple(Item(file.directory, file.name, line) for line in typed))


async def _show_index(context: Context, file: GuardedFile, stored: bytes) -> Shown:
    digest = digest_of(stored)
    if (objection := _objections.get(digest, b"")) == b"":
        check = functools.partial(index_entries.objection, stored, os.listdir(b"/"))
        objection = _objections[digest] = (
            check() if len(stored) < _SMALL_INDEX else await trio.to_thread.run_sync(check)
        )
    if objection is None:
        return Shown(stored)
    item = Item(file.directory, file.name, b"%s (SHA-256 %s)" % (objection, digest.hex().encode()))
    return Shown(stored) if item in context.approvals else Shown(None, (item,))


async def _show_pack_list(context: Context, file: GuardedFile, stored: bytes) -> Shown:
    """Git does without one that it cannot read, so there is nothing to trust."""
    return Shown(stored if pack_lists.is_harmless(stored) and layout.is_harmless_ref(stored) else None)


async def _show_ref(context: Context, file: GuardedFile, stored: bytes) -> Shown:
    return Shown(stored) if layout.is_harmless_ref(stored) else await _show_if_approved(context, file, stored)


async def _show_if_approved(context: Context, file: GuardedFile, stored: bytes) -> Shown:
    item = Item(file.directory, file.name, stored)
    is_shown = layout.is_harmless(file.name, stored) or item in context.approvals
    return Shown(stored) if is_shown else Shown(None, (item,))


def _store_whole(context: Context, file: GuardedFile, written: bytes) -> Written:
    is_harmless = layout.is_harmless(file.name, written)
    return Written(written, () if is_harmless else (Item(file.directory, file.name, written),))


_POINTER = Rule(pointers.show, pointers.store)
RULES = {
    Kind.CONFIG: Rule(config.show, config.store),
    Kind.GITFILE: _POINTER,
    Kind.COMMONDIR: _POINTER,
    Kind.BACKLINK: _POINTER,
    Kind.ALTERNATES: _POINTER,
    Kind.TODO: Rule(_show_todo, _store_todo),
    Kind.INDEX: Rule(_show_index, None, longest=512 << 20),
    Kind.PACK_LIST: Rule(_show_pack_list, None, longest=512 << 20),
    Kind.REF: Rule(_show_ref, None, longest=64 << 20),
    Kind.OPTIONS: Rule(_show_if_approved, _store_whole),
    Kind.UNKNOWN: Rule(_show_if_approved, _store_whole),
}


class Edited(Held):
    """A file that is open for writing, and is stored by its rule."""

    def __init__(self, context: Context, file: GuardedFile, author: Author, held: Held) -> None:
        super().__init__(held.ino, held.shown, held.stored, held.is_appender)
        self._context, self._file, self._author = context, file, author
        self.typed: list[Item] = []

    def as_stored(self, shown: bytes) -> bytes:
        store = RULES[self._file.kind].store
        assert store
        stored, self.typed[:] = store(self._context, self._file, shown)
        return stored

    def note_flush(self) -> None:
        if self._author is Author.USER:
            for item in self.typed:
                self._context.approvals.add_own(item)
