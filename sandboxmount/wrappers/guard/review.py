"""Finds all that is hidden from git in one repository, for `sandboxmount trust`."""

from stat import S_ISDIR, S_ISREG

from sandboxmount.remote import paths
from sandboxmount.wrappers.guard import hooks
from sandboxmount.wrappers.guard.approvals import Item
from sandboxmount.wrappers.guard.directories import SIGNS, GuardedFile
from sandboxmount.wrappers.guard.layout import Kind
from sandboxmount.wrappers.guard.rules import RULES
from sandboxmount.wrappers.guard.stand_ins import HOOK_NAMES
from sandboxmount.wrappers.guard.view import Context

_ONLY_DATA = (b"logs", b"lfs", b"rr-cache", b"hooks")
_MOST_DIRECTORIES = 10_000


class Review:
    """It covers the repository's worktrees and submodules."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._files = context.files
        self.hidden: dict[Item, None] = {}
        self.hooks: dict[Item, None] = {}  # Those that run in the sandbox.
        self.directories: set[bytes] = set()  # All that were looked at.

    async def run(self, start: bytes) -> bool:
        """False if no repository holds that directory."""
        for top in (start, *paths.ancestors(start)):
            names = await self._list(top)
            if b".git" in names:
                dot_git = await self._files.resolve(top, b".git")
                if dot_git is None or not await self._list(dot_git):
                    dot_git = await self._follow(GuardedFile(Kind.GITFILE, top, b".git"), top)
                self.directories.add(top)
                if dot_git:
                    await self._walk(dot_git, top)
                return True
            if (file := self._context.directories.file_at(paths.join(top, b"config"))) and file.kind is Kind.CONFIG:
                await self._walk(top, top)
                return True
        return False

    async def _walk(self, git_directory: bytes, worktree: bytes) -> None:
        common = await self._follow(GuardedFile(Kind.COMMONDIR, git_directory, b"commondir"), worktree)
        queue = [git_directory, *filter(None, [common])]
        for directory in queue:
            if directory in self.directories - {worktree} or len(self.directories) > _MOST_DIRECTORIES:
                continue
            self.directories.add(directory)
            names = await self._list(directory)
            is_git_directory = b"HEAD" in names
            if is_git_directory and b"hooks" in names:
                await self._add_hooks(paths.join(directory, b"hooks"))
            for name, mode in names.items():
                path = paths.join(directory, name)
                file = self._context.directories.file_at(path)
                if S_ISREG(mode) and file and file.kind in RULES and path == file.path:
                    await self._add(file, worktree)
                elif S_ISDIR(mode) and file and not (is_git_directory and name in _ONLY_DATA):
                    queue.append(paths.join(path, b"info") if is_git_directory and name == b"objects" else path)

    async def _add(self, file: GuardedFile, worktree: bytes) -> bytes | None:
        rule = RULES[file.kind]
        found = await self._files.stat(file.path)
        if (
            not found
            or found.size > rule.longest
            or (stored := await self._files.read(file.path, rule.longest)) is None
        ):
            return None
        if file.kind is Kind.UNKNOWN and self._context.approvals.has_any_text(file.directory, file.name):
            return None
        shown = await rule.show(self._context, file, stored)
        self.hidden.update(dict.fromkeys(shown.hidden))
        for value in shown.hooks_paths:
            if directory := await self._files.resolve(worktree, value):
                await self._add_hooks(directory)
        return stored

    async def _follow(self, pointer: GuardedFile, worktree: bytes) -> bytes | None:
        stored = await self._add(pointer, worktree)
        return stored and await self._files.resolve(pointer.directory, stored.removeprefix(b"gitdir: ").rstrip(b"\r\n"))

    async def _add_hooks(self, directory: bytes) -> None:
        self.directories.add(await self._files.resolve(directory, b"") or directory)
        for name in HOOK_NAMES:
            item = await hooks.item_of(self._context, paths.join(directory, name))
            if item and not hooks.is_stock_lfs(item) and item not in self._context.approvals:
                self.hooks[item] = None

    async def _list(self, directory: bytes) -> dict[bytes, int]:
        """Each name's mode. Empty unless it is a directory."""
        if not ((found := await self._files.stat(directory)) and S_ISDIR(found.mode)):
            return {}
        entries = await self._files.list(directory)
        for name in SIGNS.intersection(entries):
            self._context.directories.note_name(directory, name)
        return {name: each.mode for name, each in entries.items()}
