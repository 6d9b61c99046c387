"""What the provider's events mean. Each is a hint, and only makes what we hold stale: facts come from asking."""

import math

from sandboxmount.remote import Change, Outcome, paths
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.feed import Feed
from sandboxmount.vfs.pins import Pinner
from sandboxmount.vfs.tree import Tree


class RemoteChanges:
    def __init__(self, tree: Tree, cache: Cache, feed: Feed, pinner: Pinner) -> None:
        self._pinner = pinner
        self._feed = feed
        self._tree = tree
        self._cache = cache

    def on_event(self, path: bytes, is_about_name: bool) -> None:
        """`is_about_name` if the name was made, removed or renamed, and not only its file altered."""
        cache, root, directory = self._cache, self._tree.root, paths.parent(path)
        if cache.exclusion.covers(directory):
            return
        if paths.may_be_mangled(path):
            self.on_events_lost(paths.parent(path.partition(paths.REPLACEMENT_CHARACTER)[0] + b"?"))
            return
        self._feed.on_hint(path, is_about_name)
        self._pinner.on_hint(path)
        # The event for our own change needs no fetch now. It might hide another's, so it is checked a moment later.
        is_ours = cache.listings.did_we_just_change(path)
        cache.listings.mark_stale(path, grace=is_ours)
        cache.refetcher.on_event(path, is_ours=is_ours)
        if is_about_name and directory:
            cache.listings.mark_stale(directory, grace=True)
        if directory == root.name:
            root.set_expiry(min(root.expires, cache.freshness.stale_from(grace=True)))
        inode = self._tree.find(path)
        for place in inode.latest_names() if inode and inode.other_names else ():  # The event names only one hard link.
            cache.listings.mark_stale(place.path, grace=is_ours)
            self._feed.on_hint(place.path, False)
        if is_ours:
            if is_about_name:
                cache.listings.expire_tree(path, grace=True)
            return
        if is_about_name:
            cache.listings.drop_tree(path)
        if not (inode and inode.has_pending):
            cache.contents.mark_stale(path, subtree=is_about_name)
        if inode:
            for each in inode.self_and_descendants() if is_about_name else [inode]:
                self._tree.mark_stale(each)

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        """The sandbox has git ignore a copy of ours. Git here must see that rule as soon as it can see the copy."""
        if not (outcome.conflict or outcome.kept_replaced):
            return
        for directory in paths.ancestors(change.paths[-1]):
            git = self._tree.find(paths.join(directory, b".git"))
            if git and not git.shown.is_directory:  # The rule is in a git directory that could be anywhere.
                self.on_watch_ended(self._tree.root.name)
                return
            self.refresh(paths.join(directory, b".git/info"))

    def on_events_lost(self, top: bytes) -> None:
        self.on_watch_ended(top)
        self._feed.on_expired(top, lost_hints=True)

    def on_watch_started(self, top: bytes) -> None:
        """The watch knows nothing of what happened since the listings that we hold were made."""
        self._cache.listings.expire_tree(top, grace=True)
        self._cache.refetcher.on_watch_started()
        self._feed.on_expired(top)

    def on_watch_ended(self, top: bytes) -> None:
        self._cache.listings.expire_tree(top)
        self._mark_inodes_stale(top)
        self._feed.on_expired(top)

    def refresh(self, top: bytes) -> None:
        """The user says that anything below `top` may have changed. On Direct, even a file that looks the same."""
        self._cache.listings.drop_tree(top)
        self._cache.contents.mark_stale(top, subtree=True)
        self._mark_inodes_stale(top)
        self._feed.on_expired(top)

    def expire(self, top: bytes) -> None:
        """A lock that guards all at and below `top` has been taken, and its last holder may have changed any of it."""
        self._cache.listings.expire_tree(top)
        self._cache.contents.expire_unsettled(top)
        self._mark_inodes_stale(top)

    def doubt_contents(self, top: bytes) -> None:
        self._cache.contents.doubt(top)
        for each in inode.self_and_descendants() if (inode := self._tree.find(top)) else ():
            each.kernel.note_pages_expiry(-math.inf)

    def _mark_inodes_stale(self, top: bytes) -> None:
        self._cache.listings.mark_stale(top)
        if inode := self._tree.find(top):
            for each in inode.self_and_descendants():
                self._tree.mark_stale(each)
