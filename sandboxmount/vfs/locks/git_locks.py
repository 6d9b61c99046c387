"""With `--offline` and no link: granting git's locks here, and noting what each was taken against."""

from contextlib import suppress

from sandboxmount.remote import Change, Expected, NoAnswer, Op, new_change_id, new_conflict_name, paths
from sandboxmount.vfs import git_files
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.locks.names import LOCK_SUFFIX, is_lock
from sandboxmount.vfs.pending import GrantedLock, Pending
from sandboxmount.vfs.tree import Inode, Place, Tree


class GitLocks:
    """Git writes a file's new contents to its lock, so the sandbox need only hear of a lock that is renamed.

    Another program's lock may guard anything, so no precondition can take its place. No method waits.
    """

    def __init__(self, tree: Tree, cache: Cache, pending: Pending) -> None:
        self._tree = tree
        self._cache = cache
        self._changes = pending.changes
        self._drafts = pending.drafts
        self._last_seen = pending.names.last_seen
        self._calls_wait = pending.calls_wait

    async def grant(self, path: bytes) -> GrantedLock | None:
        """For an exclusive create. None unless it is a lock that is granted here. Raises NoAnswer to refuse it."""
        if self._calls_wait or not (file := git_files.git_file(path)):
            return None
        is_offline = self._cache.connection.is_offline
        if file.is_housekeeping and (is_offline or self.at(file.common + b"/packed-refs.lock")):
            raise self._cache.connection.error()
        if not (is_offline and path.endswith(LOCK_SUFFIX) and is_lock(path)):
            return None
        guarded = file._replace(name=file.name.removesuffix(LOCK_SUFFIX))
        # This is read now, since the link may return, and show a newer file than git has seen, before the rename.
        meaning, directory = await git_files.meaning(guarded, self._read), self._worktree_of(guarded)
        index_lock = self._tree.find(directory + b"/index.lock")
        has_index_lock = index_lock is not None and index_lock in self._tree.kept
        checkout = await git_files.checkout(directory, guarded, self._read)
        expects = Expected(meaning, directory, checkout or "", has_index_lock)
        return GrantedLock(guarded, expects, new_conflict_name(paths.split(guarded.path)[1]))

    def at(self, path: bytes) -> GrantedLock | None:
        return self._drafts.granted_lock(path)

    async def expected(self, lock: GrantedLock) -> Expected:
        """For the lock's rename to the file that it guards. Git may move the branch while it has the index locked."""
        if lock.file.name != b"index":
            return lock.expects
        checkout = None
        with suppress(NoAnswer):  # The link has returned, and what was last seen has gone.
            checkout = await git_files.checkout(lock.file.directory, lock.file, self._read)
        return lock.expects._replace(checkout=checkout or "")

    def submit(self, inode: Inode, place: Place) -> Place:
        """Queue a lock's bytes under a name that is no lock's, and return that. Raises OSError, having done nothing."""
        draft = self._drafts.get(inode)
        assert draft and draft.lock
        lock, draft.lock = draft.lock, None
        staged = Place(self._tree.find(lock.file.common) or self._tree.root, f"unsent-{new_change_id()}".encode())
        self._move(inode, place, staged)
        try:
            self._drafts.submit(inode, is_waited=False)
        except OSError:
            draft.lock = lock
            self._move(inode, staged, place)
            raise
        return staged

    def remake_pruned(self, directory: Inode) -> None:
        """Before a name is put in it. Git in the sandbox removes some of its directories once it has emptied them."""
        if not self._cache.connection.is_offline:
            return
        for each in reversed(list(directory.self_and_ancestors())):
            if not each.is_local_only and (file := git_files.git_file(each.path)) and file.is_pruned_when_empty:
                mode = each.shown.mode & 0o7777
                mkdir = Change(Op.MKDIR, each.path, base_is_required=True, mode=mode, is_optional=True)
                self._changes.submit_unshown(mkdir, 0, is_waited=False)

    def _worktree_of(self, file: git_files.GitFile) -> bytes:
        """Before it locks a branch, git locks HEAD in the worktree that has the branch checked out."""
        held = (draft.lock.file for inode, draft in self._drafts.items() if draft.lock and inode.has_name)
        heads = (each.directory for each in held if (each.common, each.name) == (file.common, b"HEAD"))
        return next(heads, file.directory) if file.name.startswith(b"refs/") else file.directory

    def _move(self, inode: Inode, old: Place, new: Place) -> None:
        self._tree.remove_name(inode, old)
        self._tree.add_name(inode, new)

    async def _read(self, path: bytes) -> bytes | None:
        """As it was last seen. Raises NoAnswer if that is not known."""
        self._last_seen.require_shown(lambda changed: paths.within(path, changed))
        if (place := self._last_seen.place_of(path)) is None:
            return None
        with self._tree.holding(place.directory):
            if (inode := self._last_seen.find(place)) is None:
                return None
            with self._tree.holding(inode):
                if inode.shown.is_directory:
                    return None
                if not inode.shown.is_file or (data := self._drafts.cached_contents(inode)) is None:
                    raise self._cache.connection.error()
                return data
