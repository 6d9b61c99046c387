"""Opening, creating, flushing and closing files."""

import errno
import logging
import os
from stat import S_IFREG

from sandboxmount.remote import Op, os_error, paths
from sandboxmount.vfs.access import Access
from sandboxmount.vfs.drafts import Drafts
from sandboxmount.vfs.intents import Place, give_name
from sandboxmount.vfs.ledger import Ledger
from sandboxmount.vfs.namespace import Namespace
from sandboxmount.vfs.node import Fate, Handle, Node
from sandboxmount.vfs.nodes import Nodes
from sandboxmount.vfs.reader import Reader
from sandboxmount.vfs.readings import Readings
from sandboxmount.vfs.view import LOCK_SUFFIX, View

log = logging.getLogger(__name__)

_FOR_EXEC = 0x20  # The kernel's own flag, on the open behind execve.
_NEEDS = {os.O_RDONLY: os.R_OK, os.O_WRONLY: os.W_OK}


class Files:
    def __init__(
        self,
        nodes: Nodes,
        view: View,
        namespace: Namespace,
        reader: Reader,
        readings: Readings,
        drafts: Drafts,
        ledger: Ledger,
        access: Access,
    ) -> None:
        self._nodes = nodes
        self._view = view
        self._namespace = namespace
        self._reader = reader
        self._readings = readings
        self._drafts = drafts
        self._ledger = ledger
        self._access = access

    async def open(self, node: Node, flags: int) -> Handle:
        handle = Handle(node, flags, node.known)
        truncates = bool(flags & os.O_TRUNC)
        if handle.is_writer or truncates:
            self._access.require_writable_mount()
            await self._ledger.outbox.wait_for_room()
        await self._view.refresh(node, strict=True)
        if node.fate is Fate.LOST and (handle.is_writer or truncates):
            raise os_error(errno.ESTALE)
        if not node.stat.is_file:
            raise os_error(errno.EISDIR if node.stat.is_directory else errno.ENXIO)
        needs = _NEEDS.get(flags & os.O_ACCMODE, os.R_OK | os.W_OK)
        self._access.require(node.stat, needs | (os.W_OK if truncates else 0) | (os.X_OK if flags & _FOR_EXEC else 0))
        path = node.path
        handle.is_pseudo = paths.has_generated_contents(path)
        if not (truncates or handle.is_pseudo) and (handle.is_reader or not handle.is_appender):
            try:
                await self._reader.prepare(node, path)
            except OSError as error:
                if handle.is_reader or error.errno == errno.ESTALE:
                    raise
        handle.guard = node.known
        if truncates:
            self._drafts.truncate(node, handle.guard, 0)
        elif node.has_moved:
            self._nodes.invalidate(node)  # The kernel does not ask for the size again at open.
        if not handle.is_writer:
            self._readings.begin(handle)
        handle.keeps_pages, node.pages_valid = node.pages_valid, True
        node.handles += (handle,)
        return handle

    async def create(self, directory: Node, name: bytes, mode: int, flags: int) -> Handle:
        """Its node comes with a reference, as from a lookup."""
        place = Place(directory, name)
        if existing := await self._namespace.occupant(place):
            if flags & os.O_EXCL:
                raise os_error(errno.EEXIST)
            existing.lookups += 1
            try:
                return await self.open(existing, flags)
            except OSError:
                self._nodes.forget(existing)
                raise
        node = self._namespace.conceive(directory, S_IFREG | mode & 0o7777)
        handle = Handle(node, flags, node.known, wrote=True)
        give_name(self._nodes, node, place)
        draft = self._drafts.begin(node, node.known, append=handle.is_appender)
        draft.create, draft.exclusive = True, bool(flags & os.O_EXCL)
        if draft.exclusive and name.endswith(LOCK_SUFFIX):
            await self._take_lock(node)
            handle.guard, handle.wrote = node.known, False
        node.handles += (handle,)
        return handle

    async def read(self, handle: Handle, offset: int, length: int) -> bytes:
        return await self._reader.read(handle, offset, length)

    async def write(self, handle: Handle, offset: int, data: bytes) -> None:
        if handle.node.draft is None:
            await self._ledger.outbox.wait_for_room()
        elif handle.node.draft.layer.append and not handle.is_appender:
            await self._ledger.steady(handle.node)
        if data:
            self._drafts.write(handle, offset, data)

    async def flush(self, handle: Handle) -> None:
        """A shell flushes between truncating a file and writing it, so a flush with nothing written sends nothing."""
        if handle.wrote:
            await self._deliver(handle, self._ledger.waits)
        self._report(handle)

    async def fsync(self, handle: Handle) -> None:
        await self._deliver(handle, waited=True)
        self._report(handle)

    async def release(self, handle: Handle) -> None:
        """Nobody hears of an error here. What is left is a bare truncation, or came through mmap."""
        node = handle.node
        if handle.is_writer or handle.flags & os.O_TRUNC:
            await self._ledger.steady(node)
            if handle.wrote or not _has_other_writers(handle):
                try:
                    self._drafts.seal(node, waited=False)
                except OSError as error:
                    log.warning("%s was not saved: %s", os.fsdecode(node.path), error.strerror)
            if not _has_other_writers(handle):
                if node.fate is not Fate.UNLINKED:
                    self._drafts.abandon(node)
                self._ledger.stop_showing_failed(node)
        node.handles = tuple(other for other in node.handles if other is not handle)
        self._readings.note_close()
        if not node.handles:
            self._drafts.abandon(node)
            for layer in node.layers:
                if not layer.number:
                    node.drop_layer(layer)
            self._nodes.prune(node)

    async def _take_lock(self, node: Node) -> None:
        try:
            ticket = self._drafts.seal(node, waited=True, may_conflict=False)
            await self._ledger.finish([ticket] if ticket else [])
        except OSError:
            self._drafts.abandon(node)
            self._nodes.forget(node)
            raise

    async def _deliver(self, handle: Handle, waited: bool) -> None:
        node = handle.node
        await self._ledger.steady(node)
        handle.wrote = False
        if waited and node.draft is None and handle.is_writer:
            self._ledger.resend_failed(node, waited, superseded=False)
        self._drafts.seal(node, waited)
        if not waited:
            return
        tickets = self._ledger.tickets(node.changes)
        if self._ledger.waits:
            # A rename or a sync may have sealed these bytes, but it is this caller who hears what becomes of them.
            for ticket in tickets:
                ticket.waited = ticket.waited or ticket.record.change.op is Op.WRITE
        try:
            await self._ledger.finish([ticket for ticket in tickets if ticket.is_kept])
        except OSError:
            handle.error = 0
            raise

    def _report(self, handle: Handle) -> None:
        error, handle.error = handle.error, 0
        if handle.is_writer:
            error = error or next((layer.error for layer in handle.node.layers if layer.error), 0)
        if error:
            raise os_error(error)


def _has_other_writers(handle: Handle) -> bool:
    return any(other.is_writer and other is not handle for other in handle.node.handles)
