"""Puts changes in the outbox, and keeps the node tree and both caches in step with what comes of them."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable

import trio

from sandboxmount.remote import NoAnswer, Op, Outcome, Remote, paths
from sandboxmount.vfs import aftermath
from sandboxmount.vfs.backlog import Backlog, Ticket
from sandboxmount.vfs.content_cache import ContentCache
from sandboxmount.vfs.intents import Intent
from sandboxmount.vfs.journal import JournalRow
from sandboxmount.vfs.listing_cache import ListingCache
from sandboxmount.vfs.node import Fate, Node
from sandboxmount.vfs.nodes import Nodes
from sandboxmount.vfs.outbox import Outbox
from sandboxmount.vfs.settings import Settings

_MOST_UNSENT_BYTES = 1 << 30


class Ledger:
    """A change that nobody waits for shows at once. One that is waited for shows when it has happened."""

    def __init__(
        self,
        remote: Remote,
        backlog: Backlog,
        nodes: Nodes,
        listings: ListingCache,
        contents: ContentCache,
        settings: Settings,
    ) -> None:
        self.outbox = Outbox(remote, backlog, self, min(settings.cache_size, _MOST_UNSENT_BYTES))
        # With nowhere to keep receipts, a sandbox also refuses most changes, and callers must hear of that.
        self.waits = not settings.write_back or remote.profile.staging is None
        self.on_patch_conflict: Callable[[Node], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
        self._backlog = backlog
        self._nodes = nodes
        self._listings = listings
        self._contents = contents
        self._ttl = settings.ttl
        self._intents: dict[int, Intent] = {}  # Also of parked writes whose file is still open.
        self._strays = dict(backlog.queue)  # Replayed or retried, so no node shows them.

    def submit(self, intent: Intent, waited: bool, superseded: Ticket | None = None) -> Ticket:
        change, layer = intent.change, intent.layer
        change.base_is_required = change.base_is_required or not waited
        replaced = intent.displaced.serial if intent.displaced else 0
        record = JournalRow(0, change, intent.node.serial, replaced, layer.file if layer else None)
        ticket = self.outbox.submit(record, waited, superseded)
        if superseded:
            self._forget(record.number)
        if layer:
            layer.number = record.number
        if not (waited or intent.is_shown):
            intent.show(self._nodes)
        intent.hold(record.number)
        self._intents[record.number] = intent
        return ticket

    async def perform(self, intent: Intent, *, always_wait: bool = False) -> None:
        ticket = self.submit(intent, self.waits or always_wait)
        if ticket.waited:
            await self.finish([ticket])

    async def finish(self, tickets: list[Ticket]) -> None:
        """Wait for them, and raise the first one's error."""
        await self.outbox.wait(tickets)
        for ticket in tickets:
            if ticket.error:
                raise ticket.error

    def tickets(self, numbers: Iterable[int]) -> list[Ticket]:
        return [self._backlog.queue[number] for number in numbers]

    def cancel_birth(self, node: Node) -> bool:
        """If the sandbox need never hear of this file, see that it does not."""
        tickets = self.tickets(node.changes)
        if not node.unborn or node.moves or node.stat.is_directory or any(t.was_sent or t.waited for t in tickets):
            return False
        self.outbox.withdraw(tickets)
        for number in node.changes:
            self._forget(number)
        return True

    async def ready(self, *nodes: Node) -> None:
        """Return at a moment when a change may be submitted with these nodes' paths."""
        await self.outbox.wait_for_room()
        await self.steady(*nodes)

    async def steady(self, *nodes: Node) -> None:
        """Likewise, but for a change whose bytes are here already. A move that is shown needs no wait."""
        if self.waits:
            await self.settle_moves(*nodes)

    async def settle_moves(self, *nodes: Node) -> None:
        """Return at a moment when the sandbox has them at the paths that are shown."""
        while numbers := [number for node in nodes for above in node.lineage() for number in above.moves]:
            await self.outbox.wait(self.tickets(numbers))

    async def settle_strays(self, matters: Callable[[bytes], bool]) -> None:
        if self._strays:
            await self.outbox.wait([t for t in self._strays.values() if any(map(matters, t.record.change.paths))])

    def retry(self, numbers: Iterable[int], waited: bool = False) -> list[Ticket]:
        tickets = []
        for number in sorted(self._backlog.parked.keys() & numbers):
            intent = self._intents.get(number)
            if intent and intent.layer and intent.node.fate is not Fate.UNLINKED:
                intent.change.path, intent.layer.error = intent.node.path, 0
                intent.hold(number)
                tickets.append(self.outbox.retry(number, waited))
            else:
                self._forget(number)
                self._strays[number] = self.outbox.retry(number, waited=False)
        self._backlog.commit()
        return tickets

    def discard(self, numbers: Iterable[int]) -> None:
        for number in self._backlog.parked.keys() & numbers:
            if intent := self._forget(number):
                self._nodes.revert(intent.node)
            self._backlog.discard(number)
        self._backlog.commit()

    def resend_failed(self, node: Node, waited: bool, *, superseded: bool) -> None:
        """A write to an open file builds on its earlier ones, so sending it is a request to send those."""
        failed = [layer.number for layer in node.layers if layer.error]
        if superseded and not any(self._intents[number].is_uncertain for number in failed):
            for number in failed:
                self._forget(number)
        elif failed:
            self.retry(failed, waited)

    def stop_showing_failed(self, node: Node) -> None:
        if failed := [layer.number for layer in node.layers if layer.error]:
            for number in failed:
                self._forget(number)
            self._nodes.revert(node)

    def delivered(self, record: JournalRow, outcome: Outcome) -> None:
        change = record.change
        aftermath.update_listings(self._listings, change, outcome)
        intent = self._intents.pop(record.number, None)
        if intent is None:
            self._end_stray(record)
            return
        is_mixed = outcome.conflict and change.op is Op.WRITE and not change.is_whole
        with self.on_patch_conflict(intent.node) if is_mixed else contextlib.nullcontext():
            self._show_delivered(record.number, intent, outcome)
        self._prune(intent)

    def _show_delivered(self, number: int, intent: Intent, outcome: Outcome) -> None:
        node = intent.node
        if not intent.is_shown:
            intent.show(self._nodes)
        intent.release(number)
        aftermath.advance(self._nodes, self._contents, intent, outcome, self._ttl)
        if intent.layer:
            beneath = node.layers[: node.layers.index(intent.layer) + 1] if intent.layer in node.layers else ()
            for layer in beneath:
                self._forget(layer.number)
                node.drop_layer(layer)
        aftermath.show_result(self._nodes, intent, outcome)
        node.expires = trio.current_time() + self._ttl
        if outcome.conflict:
            self._tell_writers(node, errno.ESTALE)
        for directory, name in node.aliases:
            self._listings.doubt(paths.join(directory.path, name), soon=True)

    def failed(self, record: JournalRow, error: OSError) -> None:
        for path in record.change.paths:
            self._listings.doubt(path)
        intent = self._intents.get(record.number)
        if intent is None:
            self._end_stray(record)
            return
        node, layer = intent.node, intent.layer
        if record.change.op is Op.RENAME and isinstance(error, NoAnswer):
            for path in record.change.paths:
                self._listings.drop_tree(path)
        if layer:
            self._tell_writers(node, error.errno or errno.EIO)
        if layer and record.parked and not layer.append and any(handle.is_writer for handle in node.handles):
            intent.release(record.number)
            intent.is_uncertain, layer.error = isinstance(error, NoAnswer), error.errno or errno.EIO
            if layer.file and layer.descriptor is None:
                with contextlib.suppress(OSError):
                    layer.descriptor = os.open(layer.file, os.O_RDONLY)  # The user may discard the change.
            return
        self._forget(record.number)
        if intent.is_shown:
            for each in intent.nodes:
                if intent.target and intent.target.directory.child(intent.target.name) is each:
                    self._nodes.detach(*intent.target, Fate.LOST)
                elif intent.is_exchange:
                    self._nodes.lose(each)
                self._nodes.revert(each)
        self._prune(intent)

    def _forget(self, number: int) -> Intent | None:
        if intent := self._intents.pop(number, None):
            intent.release(number)
            if intent.layer:
                intent.node.drop_layer(intent.layer)
        return intent

    def _end_stray(self, record: JournalRow) -> None:
        self._strays.pop(record.number, None)
        for node in filter(None, map(self._nodes.find, record.change.paths)):
            self._nodes.invalidate(node)

    def _tell_writers(self, node: Node, error: int) -> None:
        for handle in node.handles:
            if handle.is_writer:
                handle.error = handle.error or error

    def _prune(self, intent: Intent) -> None:
        for node in intent.nodes:
            self._nodes.prune(node)
        if intent.source:
            self._nodes.prune(intent.source.directory)
