"""What git would ignore: by .gitignore and .git/info/exclude, unless the index has it. No git is run."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import cachetools
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from sandboxmount.history.fetch import fetch, stamp_of
from sandboxmount.remote import Chunk, Entries, NoAnswer, Stat, paths
from sandboxmount.vfs import FileEvent, Sources, git_index

_LARGEST_INDEX = 32 << 20
_MOST_PATTERNS = 2_000  # In one file.
_MOST_INDEXED = 300_000
# The sandbox writes the patterns, and each wildcard multiplies the time that matching one can take.
_MOST_WILDCARDS = 3


class _Pattern(NamedTuple):
    regex: re.Pattern[str]
    ignores: bool
    is_for_directories: bool


Patterns = tuple[_Pattern, ...]  # The last comes first.


class Rules(NamedTuple):
    """For the entries of one directory."""

    patterns: tuple[tuple[bytes, Patterns], ...] = ()  # With the directories that they start from, nearest first.
    indexed: frozenset[bytes] = frozenset()  # The index's files, and the directories that lead to them.
    ignores_all: bool = False  # The directory is ignored, but the index has something in it.

    def ignores(self, path: bytes, is_directory: bool) -> bool:
        return path.endswith(b"/.git") or (path not in self.indexed and self._matches(path, is_directory))

    def for_subdirectory(self, path: bytes) -> "Rules":
        return self._replace(ignores_all=True) if path in self.indexed and self._matches(path, True) else self

    def _matches(self, path: bytes, is_directory: bool) -> bool:
        for top, patterns in () if self.ignores_all else self.patterns:
            relative = os.fsdecode(path[len(top) :].lstrip(b"/"))
            for regex, ignores, is_for_directories in patterns:
                # A group stands for a match of a directory above, which git has decided by itself.
                if (
                    (is_directory or not is_for_directories)
                    and (found := regex.search(relative))
                    and not found.lastgroup
                ):
                    return ignores
        return self.ignores_all


class Ignores:
    """Its methods raise NoAnswer. A file that cannot be read ignores nothing."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._texts = cachetools.LRUCache[bytes, tuple[str, bytes]](2 * _LARGEST_INDEX, lambda each: len(each[1]) + 256)
        self._repositories = cachetools.LRUCache[bytes, tuple[tuple[bytes, bytes], Rules]](256)

    async def prefetch(self, listings: Mapping[bytes, Entries]) -> None:
        await self._read({paths.join(path, b".gitignore"): each.get(b".gitignore") for path, each in listings.items()})

    async def rules_in(self, directory: bytes, entries: Entries, inherited: Rules) -> Rules:
        rules = await self._of_repository(directory, entries[b".git"]) if b".git" in entries else inherited
        [text] = await self._read({paths.join(directory, b".gitignore"): entries.get(b".gitignore")})
        return rules._replace(patterns=((directory, _parse(text)), *rules.patterns)) if text else rules

    async def inherited_by(self, path: bytes) -> Rules | None:
        """The rules of the directory that has this path. None if that is ignored."""
        rules, root = Rules(), self._sources.remote.profile.root
        for directory in reversed([each for each in paths.ancestors(path) if paths.within(each, root)]):
            if directory != root and rules.ignores(directory, True):
                return None
            rules = await self.rules_in(directory, await self._entries(directory), rules.for_subdirectory(directory))
        return rules

    async def without_ignored(self, events: list[FileEvent]) -> list[FileEvent]:
        """If the link fails meanwhile, none is left out."""
        samples = {paths.parent(path): path for event in events for path in (event.path, event.old_path) if path}
        try:
            rules = {directory: await self.inherited_by(path) for directory, path in samples.items()}
        except NoAnswer:
            return events

        def is_wanted(path: bytes | None, stat: Stat) -> bool:
            return bool(path and (here := rules[paths.parent(path)]) and not here.ignores(path, stat.is_directory))

        return [each for each in events if is_wanted(each.path, each.stat) or is_wanted(each.old_path, each.stat)]

    async def _of_repository(self, top: bytes, stat: Stat) -> Rules:
        git = common = paths.join(top, b".git")
        if stat.is_file:  # A worktree or a submodule.
            [pointer] = await self._read({git: stat})
            git = common = _resolve(top, pointer.removeprefix(b"gitdir:"))
        entries = await self._entries(git)
        if b"commondir" in entries:
            common = _resolve(git, *await self._read({paths.join(git, b"commondir"): entries[b"commondir"]}))
        info = paths.join(common, b"info")
        in_info = await self._entries(info) if b"info" in entries or common != git else {}
        wanted = {paths.join(git, b"index"): entries.get(b"index"), info + b"/exclude": in_info.get(b"exclude")}
        index, exclude = await self._read(wanted)
        if (known := self._repositories.get(top)) is None or known[0] != (index, exclude):
            rules = Rules(((top, _parse(exclude)),), _with_directories(top, _names_in(index)))
            # Rules that are the same object compare at once.
            known = self._repositories[top] = (index, exclude), known[1] if known and known[1] == rules else rules
        return known[1]

    async def _entries(self, directory: bytes) -> Entries:
        try:
            return {} if paths.is_pseudo(directory) else (await self._sources.cache.names.listing(directory)).entries
        except NoAnswer:
            raise
        except OSError:
            return {}

    async def _read(self, files: Mapping[bytes, Stat | None]) -> list[bytes]:
        real = {path: stat for path, stat in files.items() if stat and stat.is_file and stat.size <= _LARGEST_INDEX}
        changed = {path: stat for path, stat in real.items() if self._texts.get(path, ("",))[0] != stamp_of(stat)}
        for path, found in (await fetch(self._sources, changed, _LARGEST_INDEX) if changed else {}).items():
            chunk = found if isinstance(found, Chunk) else Chunk(changed[path], b"", True)
            self._texts[path] = stamp_of(chunk.stat) if chunk.is_settled else "", chunk.data
        return [self._texts.get(path, ("", b""))[1] if path in real else b"" for path in files]


def _resolve(directory: bytes, pointer: bytes) -> bytes:
    name = pointer.strip()[: paths.PATH_MAX].replace(b"\0", b"")
    return b"/" + os.path.normpath(os.path.join(directory, name)).lstrip(b"/")


@cachetools.cached(cachetools.LRUCache(1024))
def _parse(text: bytes) -> Patterns:
    patterns = []
    for line in os.fsdecode(text.removeprefix(b"\xef\xbb\xbf")).replace("\r\n", "\n").split("\n")[:_MOST_PATTERNS]:
        if len(re.findall(r"\*+", line.lstrip("!").removeprefix("**/").removesuffix("/**"))) <= _MOST_WILDCARDS:
            with suppress(ValueError, re.error):
                regex, ignores = GitIgnoreSpecPattern.pattern_to_regex(re.sub("/ *$", "", line))
                if regex and ignores is not None:
                    patterns.append(_Pattern(re.compile(regex, re.DOTALL), ignores, line.rstrip(" ").endswith("/")))
    return tuple(reversed(patterns))


def _names_in(index: bytes) -> list[bytes]:
    for hash_size in git_index.HASH_SIZES if index[:4] == b"DIRC" else ():
        with suppress(*git_index.MALFORMED, git_index.TooLongError):
            entries = git_index.entries(index, 12, int.from_bytes(index[8:12]), hash_size)
            found = list(islice(((each.name[:1024], each.has_stated_length) for each in entries), _MOST_INDEXED))
            if all(fits for _, fits in found):
                return [name for name, _ in found]
    return []


def _with_directories(top: bytes, names: Iterable[bytes]) -> frozenset[bytes]:
    found: set[bytes] = set()
    for name in names:
        path = paths.join(top, name)
        while len(path) > len(top) and path not in found and len(found) < 2 * _MOST_INDEXED:
            found.add(path)
            path = paths.parent(path)
    return frozenset(found)
