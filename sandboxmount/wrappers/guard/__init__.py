"""Lets git on this machine work in the sandbox's repositories, and obey nothing that the sandbox wrote.

layout, config_text, config_keys, index_entries, pack_lists    the allow-lists, as pure functions
directories      which directories are git's
config, pointers, rules    what is shown and what is stored, for each kind of file; `view` has their common types
links, hooks     where links in a git directory lead, and where hooks run
approvals        what the user wrote or trusted; `authors` tells whose a write is, and `review` what is left to trust
stand_ins        the files on this machine that git is sent to
stored           the sandbox's files, by path
guard            the wrapper that applies the rules; `held_files` keeps what it has checked
temporaries      files that are renamed to one of git's
hiding           the files in which something is hidden
signs, missed_hooks, stray_pointers, worktree_locks    further wrappers, with one job each
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path

from sandboxmount.vfs.api import Filesystem
from sandboxmount.wrappers.guard import hooks
from sandboxmount.wrappers.guard.approvals import Approvals, Item
from sandboxmount.wrappers.guard.authors import Authors
from sandboxmount.wrappers.guard.directories import GitDirectories
from sandboxmount.wrappers.guard.guard import GitGuard
from sandboxmount.wrappers.guard.missed_hooks import MissedHooks
from sandboxmount.wrappers.guard.review import Review
from sandboxmount.wrappers.guard.signs import Signs
from sandboxmount.wrappers.guard.stand_ins import StandIns
from sandboxmount.wrappers.guard.stored import StoredFiles
from sandboxmount.wrappers.guard.stray_pointers import StrayPointers
from sandboxmount.wrappers.guard.view import Context
from sandboxmount.wrappers.guard.worktree_locks import WorktreeLocks

__all__ = ["Guard", "Item", "Review"]


class Guard:
    """`root` is the mounted directory's path in the sandbox. Other paths are from the mounted directory."""

    def __init__(
        self,
        inner: Filesystem,
        *,
        root: bytes,
        mountpoint: bytes,
        approvals: Path,
        stand_ins: Path,
        hook_command: Sequence[str],
        local_names: Collection[bytes] = (),
        is_local: Callable[[int], bool] = lambda _: False,
        sees_access: bool = True,
    ) -> None:
        files = StoredFiles(inner, root, mountpoint, frozenset(local_names))
        directories, authors = GitDirectories(), Authors(sees_access=sees_access)
        self._context = Context(files, directories, Approvals(approvals), StandIns(stand_ins, hook_command))
        inner = Signs(WorktreeLocks(inner, self._context), directories)
        self._guard = GitGuard(inner, self._context, authors, is_local)
        self.fs: Filesystem = MissedHooks(StrayPointers(self._guard, authors, is_local), directories)

    @property
    def files_with_hidden_text(self) -> list[bytes]:
        return self._guard.hiding.paths

    async def check_hidden_files(self, removed_among: Callable[[list[bytes]], Awaitable[list[bytes]]]) -> None:
        """Take out of that list those that the sandbox no longer has. The function goes by the sandbox's paths."""
        listed = {self._context.files.there(path): path for path in self.files_with_hidden_text}
        for there in await removed_among(list(listed)):
            self._guard.hiding.note(listed[there], hides=False)

    async def hook_to_run_here(self, path: bytes) -> bytes | None:
        """None if it is to run in the sandbox."""
        return await hooks.text_to_run_here(self._context, path)

    async def review(self, directory: bytes) -> Review | None:
        """None if no repository holds the directory."""
        review = Review(self._context)
        return review if await review.run(directory) else None

    def trust(self, items: Collection[Item]) -> None:
        for item in items:
            self._context.approvals.trust(item)
        for directory in {item.directory for item in items}:
            self._guard.hiding.forget_within(directory)

    def revoke(self, review: Review) -> int:
        """Returns how many texts were trusted."""
        return sum(map(self._context.approvals.revoke, review.directories))
