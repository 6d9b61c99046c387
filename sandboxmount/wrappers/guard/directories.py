"""Which directories are git directories, and so what a path is to git.

The sandbox can change its answers between two calls. So what the kernel was once shown counts until unmount.
"""

import functools
from typing import NamedTuple

from sandboxmount.remote import paths
from sandboxmount.wrappers.guard import layout, pack_lists
from sandboxmount.wrappers.guard.layout import Kind

SIGNS = frozenset((b"HEAD", b"refs", b"objects", b"commondir", b".git"))
_POINTED_AT = b"/"  # No name can be this. A common directory needs no HEAD.
_ENOUGH = ({b"HEAD", b"refs", b"objects"}, {b"HEAD", b"commondir"}, {_POINTED_AT, b"refs", b"objects"})
_MOST_RECENT = 256


class GuardedFile(NamedTuple):
    kind: Kind
    directory: bytes
    name: bytes  # From the directory. A lock has the name that it will be given.

    @property
    def path(self) -> bytes:
        return paths.join(self.directory, self.name)


class GitDirectories:
    def __init__(self) -> None:
        self._signs: dict[bytes, set[bytes]] = {}
        self._known: set[bytes] = set()
        self._on_pointers: set[bytes] = set()  # Every path that a pointer leads to or through.
        # Every open asks, and the answer for a directory changes only with a new sign.
        self._enclosing = functools.lru_cache(_MOST_RECENT)(self._find_enclosing)

    def note_name(self, directory: bytes, name: bytes) -> None:
        signs = self._signs.setdefault(directory, set())
        if name in signs:
            return
        signs.add(name)
        self._enclosing.cache_clear()
        if any(enough <= signs for enough in _ENOUGH):
            self._known.add(directory)

    def note_pointer(self, target: bytes, *, to_git_directory: bool) -> None:
        self._on_pointers.update((target, *paths.ancestors(target)))
        if to_git_directory:
            self.note_name(target, _POINTED_AT)

    def note_rename(self, old: bytes, new: bytes) -> None:
        """The kernel keeps what it knows of a directory that it moves."""
        for directory in [each for each in self._signs if each.startswith(old) and paths.within(each, old)]:
            for name in tuple(self._signs[directory]):
                self.note_name(new + directory.removeprefix(old), name)

    def is_on_pointer(self, path: bytes) -> bool:
        return path in self._on_pointers

    def may_be_tracked(self, file: GuardedFile) -> bool:
        """Whether it may be an ordinary file of another repository, such as a test's fixture."""
        if pack_lists.NAMES.fullmatch(file.name):
            return False  # Git does not show that it uses an alternate.
        signs = self._signs.get(file.directory, ())
        if b"commondir" in signs and file.kind is not Kind.BACKLINK:
            return False  # Git shows that it uses such a directory only in the common one.
        return (
            b"/.git/" not in file.path + b"/" and _POINTED_AT not in signs and file.directory not in self._on_pointers
        )

    def is_stray(self, file: GuardedFile) -> bool:
        """Whether it is called `commondir`, but nothing else suggests a git directory. Git looks for HEAD first."""
        return (
            file.kind is Kind.COMMONDIR
            and b"HEAD" not in self._signs.get(file.directory, ())
            and file.directory not in self._on_pointers
            and not _is_worktrees(file.directory, self._known)
            and b"/.git/" not in file.path
        )

    def file_at(self, path: bytes) -> GuardedFile | None:
        """None if it is in no git directory. If it is something else to each of two, it is unknown."""
        file = self._by_place(path)
        if not pack_lists.NAMES.fullmatch(path, path.rfind(b"/") + 1):
            return file
        # Any directory can be an alternate. The rule for such a list also covers a ref of that name.
        if file and file.kind not in (Kind.DATA, Kind.UNKNOWN, Kind.REF):
            return GuardedFile(Kind.OPTIONS, *paths.split(path))
        return GuardedFile(Kind.PACK_LIST, *paths.split(path))

    def _by_place(self, path: bytes) -> GuardedFile | None:
        if kind := layout.kind_anywhere(path):
            directory, name = paths.split(path.removesuffix(layout.LOCK))
            return GuardedFile(kind, directory, name)
        if not self._known and b"/.git/" not in path:
            return None
        found = None
        for directory, is_in_worktree in self._enclosing(paths.parent(path)):
            name = path[len(directory) :].lstrip(b"/")
            file = GuardedFile(layout.kind_in_git_directory(name), directory, name.removesuffix(layout.LOCK))
            if file.kind is Kind.UNKNOWN:
                found = found or (None if is_in_worktree else file)
            elif found is None or found.kind is Kind.DATA:
                found = file
            elif file.kind is not Kind.DATA and not file.kind is found.kind is Kind.REF:
                found = file._replace(kind=Kind.OPTIONS)
        # A copy of a submodule's git directory can get its config before any sign.
        if found and found.kind is Kind.UNKNOWN and found.name.startswith(b"modules/") and path.endswith(b"/config"):
            return GuardedFile(Kind.CONFIG, *paths.split(path))
        if found is None and _POINTED_AT in self._signs.get(path, ()):
            return GuardedFile(Kind.GITFILE, *paths.split(path))
        return found

    def _find_enclosing(self, directory: bytes) -> list[tuple[bytes, bool]]:
        """The git directories at and above this one, nearest first, each with whether a worktree lies between."""
        found, is_in_worktree = [], False
        while directory:
            if directory in self._known or directory.endswith(b"/.git") or _is_worktrees(directory, self._known):
                found.append((directory, is_in_worktree))
            is_in_worktree |= b".git" in self._signs.get(directory, ())
            directory = paths.parent(directory)
        return found


def _is_worktrees(directory: bytes, known: set[bytes]) -> bool:
    """Git writes into a worktree's own git directory before that has any sign."""
    if b"/worktrees/" not in directory:
        return False
    parent = paths.parent(directory)
    return parent.endswith(b"/worktrees") and (parent.endswith(b"/.git/worktrees") or paths.parent(parent) in known)
