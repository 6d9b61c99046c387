"""Lets git on this machine work in the sandbox's repositories, and obey nothing that the sandbox wrote.

layout, config_text, config_keys, index_entries    the allow-lists, as pure functions
directories      which directories are git's
config, pointers, rules    what is shown and what is stored, for each kind of file; `view` has their common types
links, hooks     where links in a git directory lead, and where hooks run
approvals        what the user wrote or trusted; `authors` tells whose a write is, and `review` what is left to trust
stand_ins        the files on this machine that git is sent to
stored           the sandbox's files, by path
guard            the wrapper; `held_files` keeps what it has checked
worktree_locks   a second wrapper, for worktrees that only this machine has
"""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from sandboxmount.vfs.api import Filesystem
from sandboxmount.wrappers.guard import hooks
from sandboxmount.wrappers.guard.approvals import Approvals, Item
from sandboxmount.wrappers.guard.authors import Authors
from sandboxmount.wrappers.guard.directories import GitDirectories
from sandboxmount.wrappers.guard.guard import GitGuard
from sandboxmount.wrappers.guard.review import Review
from sandboxmount.wrappers.guard.stand_ins import StandIns
from sandboxmount.wrappers.guard.stored import StoredFiles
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
        self._context = Context(files, GitDirectories(), Approvals(approvals), StandIns(stand_ins, hook_command))
        self._guard = GitGuard(
            WorktreeLocks(inner, self._context), self._context, Authors(sees_access=sees_access), is_local
        )
        self.fs: Filesystem = self._guard

    @property
    def files_with_hidden_text(self) -> list[bytes]:
        return sorted(self._guard.hiding)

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
        for path in self.files_with_hidden_text:
            if any(path.startswith(item.directory) for item in items):
                del self._guard.hiding[path]

    def revoke(self, review: Review) -> int:
        """Returns how many texts were trusted."""
        return sum(map(self._context.approvals.revoke, review.directories))
