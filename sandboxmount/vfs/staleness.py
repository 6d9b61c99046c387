"""The one path by which anything becomes stale.

A caller states a fact, and this file decides what that means for listings, contents, inodes and the kernel. Nothing
here fetches: the next use asks the sandbox. `cache/freshness.py` says how long things last when nothing is heard.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

import trio

from sandboxmount.remote import Change, NoAnswer, Op, Outcome, Stat, Version, paths
from sandboxmount.vfs.cache import Cache, RemoteFile
from sandboxmount.vfs.tree import FileHandle, Inode, Place, Tree


class Client(Protocol):
    """One who looks again without being asked."""

    def on_hint(self, path: bytes, is_about_name: bool) -> None: ...

    def on_expired(self, top: bytes, *, lost_hints: bool = False) -> None: ...

    def on_delivered(self, change: Change, outcome: Outcome) -> None: ...


C = TypeVar("C", bound=Client)


class Staleness:
    """With `grace`, what is held is believed for a moment more. No method awaits."""

    def __init__(self, tree: Tree, cache: Cache, renewals: Client) -> None:
        self._tree = tree
        self._kernel = tree.kernel
        self._cache = cache
        self._listings = cache.listings
        self._contents = cache.contents
        self._clients = [renewals]

    @contextmanager
    def following(self, client: C) -> Iterator[C]:
        """It gets the news during the block, and the mount is slower to sleep."""
        with self.telling(client), self._cache.connection.waiting_for_changes():
            yield client

    @contextmanager
    def telling(self, client: Client) -> Iterator[None]:
        """It gets the news during the block."""
        self._clients.append(client)
        try:
            yield
        finally:
            self._clients.remove(client)

    # What the provider says. Each event is only a hint.

    def on_event(self, path: bytes, is_about_name: bool) -> None:
        """`is_about_name` if the name was made, removed or renamed, and not only its file altered."""
        cache, listings, root, directory = self._cache, self._listings, self._tree.root, paths.parent(path)
        if cache.exclusion.covers(directory):
            return
        for client in self._clients:
            client.on_hint(path, is_about_name)
        # The event for our own change needs no fetch now. It might hide another's, so it is checked a moment later.
        is_ours = listings.did_we_just_change(path)
        listings.mark_stale(path, grace=is_ours)
        if not is_ours:
            cache.refetcher.on_event(path)
        if is_about_name and directory:
            self.on_names_changed_in(directory)
        if directory == root.name:
            root.set_expiry(min(root.expires, cache.freshness.stale_from(grace=True)))
        inode = self._tree.find(path)
        for place in inode.latest_names() if inode and inode.other_names else ():  # The event names only one hard link.
            listings.mark_stale(place.path, grace=is_ours)
            for client in self._clients:
                client.on_hint(place.path, False)
        if is_ours:
            if is_about_name:
                listings.expire_tree(path, grace=True)
            return
        if is_about_name:
            listings.drop_tree(path)
        if not (inode and inode.has_pending):
            self._contents.mark_stale(path, subtree=is_about_name)
        if inode:
            for each in inode.self_and_descendants() if is_about_name else [inode]:
                self._kernel.forget_attributes(each)

    def on_names_changed_in(self, directory: bytes) -> None:
        """That has moved its own times."""
        self._listings.mark_stale(directory, grace=True)

    def on_directory_changed(self, directory: bytes, *, lost_hints: bool = False) -> None:
        """Any of its entries may have changed. What is below those is watched by itself."""
        self._listings.expire_directory(directory, grace=self._listings.did_we_just_change(directory))
        inode = self._tree.find(directory)
        for child in (inode.children or {}).values() if inode else ():
            self._kernel.forget_attributes(child)
        for client in self._clients:
            client.on_hint(paths.join(directory, b"?"), False)
            if lost_hints:
                client.on_expired(directory, lost_hints=True)

    def on_events_lost(self, top: bytes) -> None:
        self.on_watch_ended(top)
        for client in self._clients:
            client.on_expired(top, lost_hints=True)

    def on_watch_started(self, top: bytes) -> None:
        """The watch knows nothing of what happened since the listings that we hold were made."""
        self._listings.expire_tree(top, grace=True)
        for client in self._clients:
            client.on_expired(top)

    def on_watch_ended(self, top: bytes) -> None:
        self._listings.expire_tree(top)
        self._forget_stats(top)
        for client in self._clients:
            client.on_expired(top)

    # What the user or a lock says, about all at and below `top`.

    def tree_unknown(self, top: bytes) -> None:
        """Anything may have changed. Where the sandbox has no inodes, even a file that looks the same."""
        self._listings.drop_tree(top)
        self._contents.mark_stale(top, subtree=True)
        self._forget_stats(top)
        for client in self._clients:
            client.on_expired(top)

    def contents_unknown(self, top: bytes) -> None:
        """Files may have other bytes, even if their versions are the same."""
        self._contents.doubt(top)
        for each in self._inodes_below(top):
            self._kernel.expire_pages(each)

    def lock_taken(self, tops: Iterable[bytes], seen: dict[bytes, Stat | None], asked: float) -> None:
        """Its last holder may have changed all that it guards. `seen` came with the grant, which was `asked` for."""
        for top in tops:
            self._listings.expire_tree(top)
            self._contents.expire_unsettled(top)
            self._forget_stats(top)
        for path, stat in seen.items():
            self._listings.record_seen(path, stat, asked)

    # What a call has found out.

    def entry_unknown(self, path: bytes) -> None:
        """The listing may be wrong about the path. An inode that has it is left to the caller's next look."""
        self._listings.mark_stale(path)

    def entry_changed(self, path: bytes) -> None:
        """The next lookup or open of the path asks the sandbox."""
        self._listings.mark_stale(path)
        if inode := self._tree.find(path):
            self._kernel.forget_attributes(inode)

    def attributes_changed(self, inode: Inode) -> None:
        """The cache is right, but the kernel may have been told otherwise."""
        self._kernel.forget_attributes(inode)

    def pages_differ(self, inode: Inode) -> None:
        """The kernel has bytes, or is being given some, that are not what a later open should read."""
        self._kernel.outdate_pages(inode)

    def name_gone(self, inode: Inode) -> None:
        """Asking at its path has shown that the sandbox has it there no longer."""
        self._listings.mark_stale(inode.path)
        self._listings.drop_tree(inode.path)
        self._tree.mark_replaced(inode)

    def read_found_version(self, inode: Inode, path: bytes, earlier: Version, stat: Stat) -> None:
        """The listing must not bring the earlier one back, once the kernel has forgotten the inode."""
        if inode.remote_version == stat.version:
            self._listings.advance(path, earlier, stat)
            for other in {place.path for place in inode.latest_names()} - {path}:
                self._listings.mark_stale(other)
        self._kernel.forget_attributes(inode)

    def read_found_no_file(self, path: bytes) -> None:
        self._listings.expire_around(path)

    # Bytes that may change with no new version.

    def on_read(self, handle: FileHandle) -> None:
        self._kernel.note_read(handle)
        if self._cache.connection.is_offline:  # Bytes that are only "last seen" must not outlast the outage.
            self._kernel.outdate_pages(handle.inode)

    def may_renew_pages(self, inode: Inode) -> bool:
        return not self._cache.connection.is_offline and self._kernel.may_drop_pages(inode)

    def has_expired_bytes(self, inode: Inode, file: RemoteFile) -> bool:
        return not inode.has_pending and self._contents.expiry(file) <= trio.current_time()

    def drop_expired_bytes(self, inode: Inode, file: RemoteFile) -> bool:
        """For a reading that is about to begin. True if the kernel's pages have expired."""
        if self.has_expired_bytes(inode, file):
            self._contents.distrust(file)
            self._kernel.expire_pages(inode)
        return not inode.has_pending and self._kernel.take_expired_pages(inode)

    # Our own changes. `Cache.apply` takes in what the reply to one says.

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        for client in self._clients:
            client.on_delivered(change, outcome)
        if not (outcome.conflict or outcome.kept_replaced):
            return
        # The sandbox has git ignore a copy of ours. Git here must see that rule as soon as it can see the copy.
        for directory in paths.ancestors(change.paths[-1]):
            git = self._tree.find(paths.join(directory, b".git"))
            if git and not git.shown.is_directory:  # The rule is in a git directory that could be anywhere.
                self.on_watch_ended(self._tree.root.name)
                return
            self.tree_unknown(paths.join(directory, b".git/info"))

    def links_changed(self, places: Iterable[Place]) -> None:
        """A delivered change has altered the files with these names, and its reply does not say how."""
        for place in places:
            self._listings.mark_stale(place.path, grace=True)

    def on_failed(self, change: Change, error: OSError) -> None:
        for path in change.paths:
            self._listings.mark_stale(path)
            if change.op is Op.RENAME and isinstance(error, NoAnswer):  # It may have happened.
                self._listings.drop_tree(path)
                self._contents.mark_stale(path, subtree=True)

    def _forget_stats(self, top: bytes) -> None:
        self._listings.mark_stale(top)
        for each in self._inodes_below(top):
            self._kernel.forget_attributes(each)

    def _inodes_below(self, top: bytes) -> Iterable[Inode]:
        return inode.self_and_descendants() if (inode := self._tree.find(top)) else ()
