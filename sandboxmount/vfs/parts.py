"""Puts together the packages that make one sandbox's filesystem."""

import trio

from sandboxmount.remote import Remote, Stat, Watches
from sandboxmount.vfs import calls
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.feed import Checks, Renewals, Sources
from sandboxmount.vfs.leases import Leases
from sandboxmount.vfs.locks import GuardedFiles, LockFiles, Locks
from sandboxmount.vfs.outbox import Journal, Outbox
from sandboxmount.vfs.pending import Pending
from sandboxmount.vfs.pins import Pinner
from sandboxmount.vfs.saves import Readers
from sandboxmount.vfs.settings import Settings
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.store import Store
from sandboxmount.vfs.tree import ShownTimes, Tree


class Parts:
    def __init__(
        self,
        remote: Remote,
        watches: Watches,
        cache: Cache,
        store: Store,
        journal: Journal | None,
        root: Stat,
        settings: Settings,
    ) -> None:
        profile = remote.profile
        self.remote = remote
        self.watches = watches
        self.cache = cache
        self.store = store
        times = ShownTimes(remote.translate_ns)
        self.tree = tree = Tree(profile.root, root, times, profile.abilities)
        could_write_back = remote.facts.has_staging and not settings.write_back
        self.outbox = Outbox(remote, journal, most_bytes=settings.cache_size, suggests_write_back=could_write_back)
        # With nowhere to keep receipts, a sandbox also refuses most changes, and callers must hear of that.
        calls_wait = not settings.write_back or not remote.facts.has_staging
        self.renewals = Renewals(remote, cache)
        self.staleness = staleness = Staleness(tree, cache, self.renewals)
        self.pending = pending = Pending(remote, tree, cache, self.outbox, staleness, calls_wait=calls_wait)
        if cache.connection.works_offline:
            pending.restore(profile.user)
        self.pinner = Pinner(remote, cache, store, staleness)
        self.readers = Readers(pending, remote.time_ns, profile.abilities)

        permissions = calls.Permissions(profile.user, settings, remote.allowed_access)
        self.leases = leases = Leases(tree, cache, permissions.may_search)
        lock_files = LockFiles(tree, cache, pending, self.outbox)
        self.lookup = lookup = calls.Lookup(tree, cache, pending.names, staleness, permissions)
        self.symlinks = calls.Symlinks(cache, pending.names, lookup, remote.root_as_given, raw=settings.raw_symlinks)
        self.attributes_of = calls.AttributeReader(tree.kernel, cache, leases, self.symlinks, permissions).for_kernel
        self.attribute_writer = calls.AttributeWriter(pending, lookup, self.readers, permissions, times=times)
        self.directories = calls.Directories(cache, pending, permissions)
        self.reading = calls.Reading(tree, cache, pending, staleness, lookup)
        self.files = calls.Files(tree, pending, lookup, self.reading)
        self.kept_names = kept_names = calls.KeptNames(tree, pending.names, leases.untold, self.files.opening)
        self.creating = calls.Creating(tree, pending, staleness, lookup, kept_names, permissions, lock_files)
        self.names = calls.Names(
            pending, self.reading, permissions, lock_files, self.readers.removals, profile.abilities
        )
        renew, same_job = self.reading.renew_now, self.readers.of_same_job
        guarded = GuardedFiles(
            tree, cache, pending, self.outbox, staleness, renew, kept_names.wait_until_current, same_job
        )
        self.locks = Locks(remote, guarded, lock_files)
        self.sources = Sources(remote, cache, tree, self.outbox, pending, lookup, staleness)

    async def run(self) -> None:
        """Deliver changes and follow the sandbox's, until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.outbox.run, self.pending.results)
            nursery.start_soon(self.locks.run)
            nursery.start_soon(self.leases.run)
            nursery.start_soon(self.leases.untold.run)
            nursery.start_soon(self.pending.names.successors.run)
            nursery.start_soon(self.readers.removals.run)
            nursery.start_soon(self.store.run)
            nursery.start_soon(self.pinner.run)
            nursery.start_soon(self.renewals.run)
            nursery.start_soon(self.renewals.look_ahead)
            nursery.start_soon(self.watches.run, self.staleness, Checks(self.cache, self.staleness, self.renewals))
