"""Puts changes in the outbox, and remembers which inodes each is about until it ends."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import trio

from sandboxmount.remote import Change, NoAnswer, Op, Version
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.outbox import ChangeState, Outbox, QueuedChange
from sandboxmount.vfs.pending.digests import Digests
from sandboxmount.vfs.pending.overlay import Layer
from sandboxmount.vfs.pending.records import PendingChange, PendingFiles, Subjects
from sandboxmount.vfs.pending.sandbox_paths import SandboxPaths
from sandboxmount.vfs.pending.unshown import UnshownChanges
from sandboxmount.vfs.tree import Inode, Tree


class LockRules:
    """What locks have to say about changes. This one is for when there are none: see `vfs/locks`."""

    def amend(self, change: Change, inode: Inode) -> tuple[Change, Inode | None]:
        """The change as it is to be queued, and another file among whose changes it must keep its place."""
        return change, None

    def is_partly_locked(self, inode: Inode) -> bool:
        """If so, a write must carry no bytes but those that were written."""
        return False

    def on_ended(self, queued: QueuedChange) -> None:
        pass


class Changes:
    """A change that nobody waits for is shown at once. One that is waited for is shown when it has happened.

    A write is always shown already, since its draft was, and a redating has nothing to show. Some changes are
    "unshown": those from an earlier mount's journal, those that the user retries, our own tidying up, and those whose
    caller was killed. No inode shows them, so a lookup near one waits for it instead.
    """

    def __init__(self, tree: Tree, cache: Cache, files: PendingFiles, outbox: Outbox) -> None:
        self.locks = LockRules()
        self.on_shown: Callable[[Change, Inode], None] = lambda *_: None  # It must not raise: the change is made.
        self._tree = tree
        self._files = files
        self._outbox = outbox
        self._by_number: dict[int, PendingChange] = {}
        self.paths = SandboxPaths(outbox)
        self.unshown = UnshownChanges(outbox)
        self._digests = Digests(cache, files, self.paths)

    def get(self, number: int) -> PendingChange | None:
        return self._by_number.get(number)

    def submit(self, change: Change, subjects: Subjects, layer: Layer | None, *, is_waited: bool) -> QueuedChange:
        """Raises OSError, having done nothing."""
        change, database = self.locks.amend(change, subjects.inode)
        change = self._digests.attach(change, subjects, is_waited=is_waited)
        # A file that was moved aside must stay until its successor has taken its ACL.
        moved_aside = self._tree.find(change.save.moved_to) if change.save and change.save.moved_to else None
        replaced_file = other.file_id if (other := subjects.displaced or database or moved_aside) else 0
        spool = layer.spool if layer else None
        queued = self._outbox.submit(change, subjects.inode.file_id, replaced_file, spool, is_waited=is_waited)
        is_shown = layer is not None or change.amends_our_write
        pending = self._by_number[queued.number] = PendingChange(queued, subjects, layer, is_shown)
        if not is_waited:
            self.show(pending)
            if change.op is Op.RENAME:
                self.unshown.follow_rename(queued)
        self._track(pending)
        return queued

    def submit_unshown(self, change: Change, file_id: int, *, is_waited: bool) -> QueuedChange:
        """Raises OSError, having done nothing."""
        queued = self._outbox.submit(change, file_id, 0, None, is_waited=is_waited)
        self.unshown.add(queued)
        return queued

    def adopt(self, queued: QueuedChange, subjects: Subjects, layer: Layer | None) -> None:
        """Show a change that was unshown. The inode must show a write's size already."""
        self.unshown.discard(queued.number)
        pending = self._by_number[queued.number] = PendingChange(queued, subjects, layer, is_shown=layer is not None)
        self.show(pending)
        self._track(pending)

    def stop_showing(self, queued: QueuedChange) -> None:
        """Its result will not be put in the tree. It must not have been shown yet."""
        self.forget(queued.number)
        self.unshown.add(queued)

    def remove_later(self, path: bytes, version: Version | None, file_id: int = 0) -> None:
        """Remove a file of ours whenever the sandbox can be reached, unless it has another version by then."""
        change = Change(Op.UNLINK, path, base=version, base_is_required=True, is_optional=True)
        with suppress(OSError):
            self.submit_unshown(change, file_id, is_waited=False)

    async def wait_for_success(self, queued: QueuedChange) -> None:
        """If the caller is cancelled, the change is withdrawn unless it has left already."""
        try:
            await self._outbox.wait_for_success([queued])
        except trio.Cancelled:
            self._outbox.withdraw(queued)
            if not (queued.has_ended or queued.is_journalled):
                self.unshown.add(queued)  # The kernel no longer locks its directory.
            raise

    def replace_write(self, earlier: PendingChange, change: Change, layer: Layer) -> QueuedChange:
        """Raises OSError, having done nothing."""
        self._outbox.replace(earlier.queued, self.locks.amend(change, earlier.subjects.inode)[0], layer.spool)
        earlier.layer = self._files.edit(earlier.subjects.inode).writes[earlier.queued.number] = layer
        return earlier.queued

    def show(self, pending: PendingChange) -> None:
        """Make the change in the tree, unless it is there already."""
        if pending.is_shown:
            return
        pending.is_shown = True
        (inode, source, target, displaced), change = pending.subjects, pending.queued.change
        if change.op is Op.SETATTR:
            inode.show_attributes(self._tree.times.now_ns(), change.mode, change.uid, change.gid, change.mtime_ns)
        elif source and target and displaced and pending.is_exchange:
            self._tree.exchange_names(inode, source, displaced, target)
        else:
            if target and displaced:
                self._tree.remove_name(displaced, target)
            if source:
                self._tree.remove_name(inode, source)
            if target:
                self._tree.add_name(inode, target)
        self.on_shown(change, inode)

    def forget(self, number: int) -> PendingChange | None:
        """Stop tracking the change, and stop showing its bytes."""
        self.unshown.discard(number)
        if pending := self._by_number.pop(number, None):
            file = self._files.get(pending.subjects.inode)
            file.parked_writes.pop(number, None)
            if layer := file.writes.pop(number, None):
                layer.close()
            self._untrack(pending)
        return pending

    def cancel_unsent_create(self, inode: Inode) -> bool:
        """If the sandbox need never hear of this file, see that it does not."""
        if not inode.is_local_only or self.paths.is_losing_name(inode) or inode.shown.is_directory:
            return False
        changes = [pending.queued for pending in self._files.get(inode).changes.values()]
        if not all(queued.is_replaceable for queued in changes):
            return False
        self._outbox.cancel(changes)
        for queued in changes:
            self.forget(queued.number)
        return True

    def sets_mtime(self, inode: Inode) -> bool:
        """Whether a queued change gives the file a new mtime."""
        return any(pending.queued.change.mtime_ns is not None for pending in self._files.get(inode).changes.values())

    def check_invariants(self) -> None:
        for inode, file in self._files.items():
            assert inode.has_pending and (file.changes or file.layers), f"{inode.path!r} has an empty record"
            assert self._tree.get(inode.ino) is inode, f"{inode.path!r} was freed with changes pending"
            assert not any(each.queued.has_ended for each in file.changes.values()), f"{inode.path!r} has an old change"
            assert all(each.queued.state is ChangeState.PARKED for each in file.parked_writes.values())
            assert file.writes.keys() <= file.changes.keys() | file.parked_writes.keys() <= self._by_number.keys()
        self.paths.check_invariants()
        queued = {each.number for each in self._outbox.queued_below(b"/")}
        tracked = {number for number, pending in self._by_number.items() if not pending.queued.has_ended}
        assert queued == tracked | self.unshown.numbers, "the outbox has other changes than those that are pending"

    # Parked changes.

    def keep_showing(self, parked: PendingChange) -> None:
        """A writer still has the file open, so it must go on reading what it wrote."""
        self._files.edit(parked.subjects.inode).parked_writes[parked.queued.number] = parked
        self._untrack(parked)
        if parked.layer and parked.layer.spool:
            parked.layer.spool.keep_open()  # The user may discard the change.

    def stop_showing_parked(self, inode: Inode) -> None:
        if numbers := list(self._files.get(inode).parked_writes):
            for number in numbers:
                self.forget(number)
            self._tree.revert(inode)

    def resend_parked(self, inode: Inode, *, is_waited: bool, is_overwritten: bool) -> None:
        """A write to an open file builds on its earlier ones, so sending it is a request to send those too."""
        parked = self._files.get(inode).parked_writes
        may_have_happened = any(isinstance(pending.queued.error, NoAnswer) for pending in parked.values())
        if is_overwritten and not may_have_happened:
            for number in list(parked):
                self.forget(number)
        elif parked:
            self.retry(list(parked), is_waited=is_waited, is_by_user=False)

    def retry(self, numbers: Iterable[int], *, is_waited: bool = False, is_by_user: bool = True) -> None:
        for number in self._outbox.retryable(numbers):
            pending = self._by_number.get(number)
            if pending and not (inode := pending.subjects.inode).is_unlinked:
                pending.queued = self._outbox.retry(number, is_waited=is_waited, path=inode.path, is_by_user=is_by_user)
                del self._files.get(inode).parked_writes[number]
                self._track(pending)
            else:
                self.forget(number)
                self.unshown.add(self._outbox.retry(number, is_by_user=is_by_user))
        self._outbox.commit()

    def discard(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if self._outbox.discard(number) and (pending := self.forget(number)):
                self._tree.revert(pending.subjects.inode)
        self._outbox.commit()

    def _track(self, pending: PendingChange) -> None:
        number, subjects = pending.queued.number, pending.subjects
        for inode in subjects.inodes:
            self._files.edit(inode).changes[number] = pending
            if subjects.source:
                self.paths.add(inode, pending)
            if inode.is_unlinked:
                self._outbox.note_undone(each.queued for each in self._files.get(inode).changes.values())
        if pending.layer:
            self._files.edit(subjects.inode).writes[number] = pending.layer
        if subjects.source and pending.is_shown:
            subjects.source.directory.add_whiteout(subjects.source.name, number)

    def _untrack(self, pending: PendingChange) -> None:
        number, subjects = pending.queued.number, pending.subjects
        for inode in subjects.inodes:
            self._files.get(inode).changes.pop(number, None)
            self._files.drop_if_empty(inode)
            if subjects.source:
                self.paths.remove(inode, pending)
        if subjects.source:
            subjects.source.directory.remove_whiteout(subjects.source.name, number)
