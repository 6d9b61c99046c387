"""Gathering a file's writes on local disk, and sealing them into one change."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from sandboxmount.remote import MAX_READ, Change, Op, Remote, Version, new_conflict_name, os_error, paths
from sandboxmount.vfs.backlog import Ticket
from sandboxmount.vfs.content_cache import ContentCache
from sandboxmount.vfs.intents import Intent
from sandboxmount.vfs.layers import Draft, Layer
from sandboxmount.vfs.ledger import Ledger
from sandboxmount.vfs.node import Fate, Handle, Node
from sandboxmount.vfs.nodes import Nodes
from sandboxmount.vfs.packs import SMALL
from sandboxmount.vfs.reader import Reader, unwritten

T = TypeVar("T")

_ATTRIBUTES = ("mode", "uid", "gid", "atime_ns")
_MOST_RESTORED = 64 << 20  # Nothing else runs while it is copied.


class Drafts:
    def __init__(self, remote: Remote, nodes: Nodes, contents: ContentCache, reader: Reader, ledger: Ledger) -> None:
        self.dirty: dict[Node, None] = {}  # In the order in which they became so.
        self._remote = remote
        self._nodes = nodes
        self._contents = contents
        self._reader = reader
        self._ledger = ledger
        ledger.on_patch_conflict = self._restore_rest

    def begin(self, node: Node, base: Version, *, append: bool) -> Draft:
        """The node's draft. Appends may join any draft, but nothing else may join appends."""
        if node.draft and node.draft.layer.append and not append:
            if node.draft.layer.extents and node.fate is not Fate.UNLINKED:
                self.seal(node, waited=False)
            else:
                node.draft.layer.append = False
        if node.draft is None:
            node.draft = Draft(Layer(None, node.stat.size, node.stat.size, append=append), base)
            self.dirty[node] = None
        elif not append and node.draft.base == node.known:
            node.draft.base = base  # If any writer has missed a change in the sandbox, the draft has.
        return node.draft

    def write(self, handle: Handle, offset: int, data: bytes) -> None:
        node, append = handle.node, handle.is_appender
        draft = self.begin(node, node.known if append else handle.guard, append=append)
        layer = draft.layer
        start = layer.size if append else offset
        handle.wrote = True
        try:
            self._with_room(lambda: self._write(node, draft, start, data))
        except OSError as error:
            draft.error = 0 if layer.append else error.errno or errno.EIO
            raise
        draft.error = 0
        draft.attributes.pop("mtime_ns", None)
        node.stamp(modified=True)
        node.stat = node.stat._replace(size=layer.size)
        if append:
            node.pages_valid = False
            if start != offset:
                self._nodes.invalidate(node)
        self._send_ahead(node, draft, start)

    def truncate(self, node: Node, base: Version, size: int) -> None:
        draft = self.begin(node, base, append=False)
        if size < draft.sent_ahead:
            self._stop_sending_ahead(draft)
        draft.cut = draft.cut or size < draft.layer.keep or size == 0
        draft.layer.truncate(size)
        node.stamp(modified=True)
        node.stat = node.stat._replace(size=size)
        draft.attributes.pop("mtime_ns", None)

    def seal(self, node: Node, waited: bool, *, may_conflict: bool = True) -> Ticket | None:
        """Hand the draft to the outbox, unless the file has no name. On OSError it stays a draft."""
        draft = node.draft
        if draft is None or node.fate is Fate.UNLINKED:
            return None
        if draft.error:
            raise os_error(draft.error)
        layer = draft.layer
        self._ledger.resend_failed(node, waited, superseded=layer.is_whole)
        change = _change_for(node, draft, may_conflict)
        superseded = None if waited else self._absorb_last(node, change)
        intent = Intent(change, node, layer=layer, is_shown=True)
        try:
            ticket = self._with_room(lambda: self._ledger.submit(intent, waited, superseded))
        except OSError as error:
            draft.error = error.errno or errno.EIO
            raise
        layer.close()
        node.layers += (layer,)
        node.draft = None
        del self.dirty[node]
        return ticket

    def seal_below(self, top: Node) -> None:
        """Release may come late or never, so this comes before whatever must see the files as they are shown."""
        for node in [top] if top.stat.is_file else [node for node in self.dirty if top in node.lineage()]:
            if node.draft and not node.draft.error:
                self.seal(node, waited=False)

    def abandon(self, node: Node) -> None:
        if draft := node.draft:
            self._stop_sending_ahead(draft)
            draft.layer.close()
            if draft.layer.file:
                draft.layer.file.unlink(missing_ok=True)
            node.draft = None
            del self.dirty[node]
            if node.fate is not Fate.UNLINKED:
                if node.layers:
                    node.stat = node.stat._replace(size=node.layers[-1].size)
                self._nodes.revert(node)

    def _write(self, node: Node, draft: Draft, offset: int, data: bytes) -> None:
        layer = draft.layer
        if layer.descriptor is None:
            self._open_spool(layer)
            # A small file travels whole, so that a conflict copy or an export is all of our version.
            if layer.keep and not layer.append and layer.size <= SMALL and (whole := self._reader.held(node)):
                layer.write(0, whole)
        layer.write(offset, data)

    def _open_spool(self, layer: Layer) -> None:
        layer.file = self._ledger.outbox.backlog.new_spool()
        layer.descriptor = os.open(layer.file, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)

    @contextmanager
    def _restore_rest(self, node: Node) -> Iterator[None]:
        """A patch's conflict copy is made from the sandbox's new bytes. Write over them with the old ones, if cached.

        The block moves the node on to the copy, and drops the old bytes from the cache.
        """
        key, had_draft = self._nodes.content_key(node), node.draft is not None
        rest = [(start, min(stop, node.known.size)) for start, stop in unwritten(node) if start < node.known.size]
        is_cached = all(self._contents.held_up_to(key, start, stop) == stop for start, stop in rest)
        if is_cached and 0 < sum(stop - start for start, stop in rest) <= _MOST_RESTORED:
            with suppress(OSError):
                layer = self.begin(node, node.known, append=False).layer
                if layer.descriptor is None:
                    self._open_spool(layer)
                for start, stop in rest:
                    for offset in range(start, stop, MAX_READ):
                        layer.write(offset, self._contents.read(key, offset, min(offset + MAX_READ, stop)) or b"")
        yield
        if not had_draft:
            with suppress(OSError):  # The copy still has our changes.
                self.seal(node, waited=False)
            self.abandon(node)

    def _send_ahead(self, node: Node, draft: Draft, written_at: int) -> None:
        layer = draft.layer
        if written_at < draft.sent_ahead:
            self._stop_sending_ahead(draft)
        elif layer.file and draft.sent_ahead >= 0 and layer.extents[0][0] == 0 and node.fate is not Fate.UNLINKED:
            draft.sent_ahead = layer.extents[0][1]
            self._remote.send_ahead(layer.file, draft.sent_ahead)

    def _stop_sending_ahead(self, draft: Draft) -> None:
        draft.sent_ahead = -1
        if draft.layer.file:
            self._remote.abandon(draft.layer.file)

    def _absorb_last(self, node: Node, change: Change) -> Ticket | None:
        """A rewrite of the whole file stands in for a write that has not left yet."""
        if not (node.changes and change.is_whole):
            return None
        [last] = self._ledger.tickets(node.changes[-1:])
        earlier = last.record.change
        if last.was_sent or last.waited or earlier.op is not Op.WRITE:
            return None
        if (earlier.path, earlier.base) != (change.path, change.base) or (earlier.append and earlier.extents):
            return None
        change.create, change.exclusive = earlier.create, earlier.exclusive
        for name in _ATTRIBUTES:
            if getattr(change, name) is None:
                setattr(change, name, getattr(earlier, name))
        if last.record.spool:
            self._remote.abandon(last.record.spool)
        return last

    def _with_room(self, act: Callable[[], T]) -> T:
        """Cached bytes give way to unsent ones when the local disk is full."""
        while True:
            try:
                return act()
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not self._contents.shrink():
                    raise


def _change_for(node: Node, draft: Draft, may_conflict: bool) -> Change:
    layer, path = draft.layer, node.path
    change = Change(
        Op.WRITE, path, base=draft.base, base_is_required=not paths.has_generated_contents(path), append=layer.append
    )
    change.create, change.exclusive = draft.create or (node.unborn and not node.changes), draft.exclusive
    change.keep, change.extents, change.size = layer.keep if draft.cut else None, tuple(layer.extents), layer.size
    if may_conflict:
        change.conflict_name = new_conflict_name(node.name)
    if change.create:
        change.mode = node.stat.mode & 0o7777
    if not layer.append:
        change.mtime_ns = node.stat.mtime_ns  # As it has been shown.
    for name, value in draft.attributes.items():
        setattr(change, name, value)
    return change
