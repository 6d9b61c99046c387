"""A config as git is shown it, and as it is stored when that is written back."""

import errno
import functools
import posixpath
import re

from sandboxmount.remote import os_error, paths
from sandboxmount.wrappers.guard import config_keys as keys
from sandboxmount.wrappers.guard import config_text
from sandboxmount.wrappers.guard.approvals import Item
from sandboxmount.wrappers.guard.config_text import BOM, Entry, Line
from sandboxmount.wrappers.guard.directories import GuardedFile
from sandboxmount.wrappers.guard.view import LONGEST_TEXT, MOST_LINES, Context, Shown, Written

_MOST_INCLUDES = _MOST_HOOKS_PATHS = 20
_MOST_PINNED = 1000
_LONGEST_HEADER = 1024  # It is part of the approval of every line below it.
# Git takes the name of a remote that has no URL for one.
_LEADS_AWAY = re.compile(rb"^[/~-]|:|\.\.|@\[")
_URLS_SEEN = b""  # An approval with this text says that the repository's URLs are pinned.
_LONGEST_REMEMBERED = 1 << 15


async def show(context: Context, file: GuardedFile, stored: bytes) -> Shown:
    reading = _Reading(context, file)
    text = await reading.filtered(stored, file.directory)
    is_refused = any(keys.decides_format(item.text) for item in reading.hidden)
    return Shown(None if is_refused else text, tuple(reading.hidden), tuple(reading.hooks_paths))


def store(context: Context, file: GuardedFile, written: bytes) -> Written:
    stored, typed = [], []
    unmarked = [config_text.restored(text) for text in written.removeprefix(BOM).split(b"\n")]
    # Our comments stay comments here, so that a line is judged under the header that its writer saw.
    visible = b"\n".join(b"#" if was_marked else text for text, was_marked in unmarked)
    at = 0
    for line in config_text.lines_of(visible):
        parts = unmarked[at : (at := at + line.text.count(b"\n") + 1)]
        entry = line.entry
        if entry and entry.name in keys.PATHS and (there := context.files.to_sandbox(_path_in(entry))):
            stored.append(config_text.with_value(entry, entry.value.removesuffix(_path_in(entry)) + there))
            continue
        stored += [text for text, _ in parts]
        if not _is_harmless(line):
            typed.append(_item(file, line))
    return Written(BOM * written.startswith(BOM) + b"\n".join(stored), tuple(typed))


class _Reading:
    def __init__(self, context: Context, file: GuardedFile) -> None:
        self._context = context
        self._file = file
        self._includes = self._lines = 0
        self.hidden: list[Item] = []
        self.hooks_paths: list[bytes] = []

    async def filtered(self, config: bytes, directory: bytes) -> bytes:
        self._lines += config.count(b"\n")
        if self._lines > MOST_LINES:
            raise os_error(errno.EFBIG)
        lines, harmless = (_recently_parsed if len(config) <= _LONGEST_REMEMBERED else _parsed)(config)
        if any(len(line.header) > _LONGEST_HEADER for line in lines):
            raise os_error(errno.EFBIG)
        self._pin_urls(lines)
        remotes = {b".", *(line.entry.subsection for line in lines if line.entry and line.entry.name in keys.URLS[:2])}
        shown, is_section_shown = [], True
        for line, is_harmless in zip(lines, harmless, strict=True):
            is_section_shown |= line.is_header
            text = None
            if is_section_shown or line.is_inert:
                text = line.text if is_harmless else await self._shown(line, directory, remotes)
            if text is None:
                is_section_shown &= not line.is_header
                self.hidden.append(_item(self._file, line))
            shown.append(config_text.hidden(line) if text is None else text)
        return BOM * config.startswith(BOM) + b"\n".join(shown)

    async def _shown(self, line: Line, directory: bytes, remotes: set[bytes | None]) -> bytes | None:
        entry = line.entry
        if entry and entry.name in keys.REMOTE_NAMES and entry.value in remotes and not _LEADS_AWAY.search(entry.value):
            return line.text
        # Whoever wrote `.gitmodules` chooses these in any clone.
        if entry and entry.section == b"submodule" and entry.name in keys.URLS and keys.is_network_url(entry.value):
            return line.text
        item, approvals = _item(self._file, line), self._context.approvals
        if entry and entry.name == keys.HOOK_COMMAND and item not in approvals:
            self.hidden.append(item)
            command = self._context.stand_ins.hook_command(entry.value)
            return config_text.rewritten(line, config_text.with_value(entry, command))
        if entry and _is_of_misleading_remote(entry):
            return line.text if item in approvals else None
        if entry and entry.name == keys.HOOKS and entry.value.startswith(b"../") and approvals.is_own(item):
            # From a deeper worktree, which the sandbox can make, the relative path would stay in the mount.
            here = posixpath.normpath(self._context.files.here(self._base(entry)) + b"/" + entry.value)
            if self._context.files.to_sandbox(here) is None and b"\n" not in here:
                return config_text.rewritten(line, config_text.with_value(entry, here))
        if entry and entry.name in keys.PATHS and not (self._is_ours(entry) and approvals.is_own(item)):
            value = await self._path(entry, directory)
            if value == entry.value:
                return line.text
            if value is not None:
                return config_text.rewritten(line, config_text.with_value(entry, value))
            # To approve the line is not to approve what the sandbox puts in that file.
            if entry.name in keys.INCLUDES and not self._is_ours(entry):
                return config_text.hidden(line) if item in approvals else None
        return line.text if item in approvals else None

    def _is_ours(self, entry: Entry) -> bool:
        """A relative path that may lead to the sandbox's files is resolved by us, whoever wrote it."""
        value = _path_in(entry)
        if value.startswith((b"/", b"~")):
            return True
        return entry.name != keys.HOOKS and self._context.files.is_plainly_ours(self._base(entry), value)

    def _base(self, entry: Entry) -> bytes:
        """Where git takes a relative path from, as far as the git directory tells."""
        directory, is_from_worktree = self._file.directory, entry.name in (*keys.URLS, keys.HOOKS)
        return paths.parent(directory) if is_from_worktree and directory.endswith(b"/.git") else directory

    async def _path(self, entry: Entry, directory: bytes) -> bytes | None:
        """What the value is on this machine, or None if that is outside the mount."""
        files, git_directory, value = self._context.files, self._file.directory, _path_in(entry)
        if entry.name == keys.HOOKS:
            return await self._hooks_directory(self._base(entry), value)
        if value.startswith((b"~", b"%(", b":")) or (entry.name in keys.URLS and not keys.is_path_url(value)):
            return None
        if entry.name in keys.INCLUDES:
            return await self._included(await files.resolve(directory, value))
        is_url, base = entry.name in keys.URLS, self._base(entry)
        if (target := await files.resolve(base, value)) is None:
            return None
        if is_url:
            # Git drops all that comes before a host in brackets, and decodes a `file://` URL.
            if b"@[" in target or (value != entry.value and b"%" in target):
                return None
            for each in (target, target + b".git"):
                self._context.directories.note_pointer(each, to_git_directory=True)
            return entry.value.removesuffix(value) + files.here(target)
        if paths.within(target, git_directory) or b"/.git/" in target + b"/":
            return None  # A checkout would write git's own files.
        self._context.directories.note_pointer(target, to_git_directory=False)
        return value if value == posixpath.relpath(target, base) else files.here(target)

    async def _hooks_directory(self, base: bytes, value: bytes) -> bytes:
        if len(self.hooks_paths) == _MOST_HOOKS_PATHS:  # To hide the line would skip its hooks.
            raise os_error(errno.EFBIG)
        files, here = self._context.files, value
        self.hooks_paths.append(value)
        if value.startswith((b"/", b"~")):
            target = None if value.startswith(b"~") else await files.resolve(b"/", value)
            here = files.here(target) if target else b""
        elif await files.resolve(base, value) is None:
            here = b""
        return self._context.stand_ins.hooks_directory(here, value)

    async def _included(self, path: bytes | None) -> bytes | None:
        self._includes += 1
        if path is None or self._includes > _MOST_INCLUDES:
            return None
        text = await self._context.files.read(path, LONGEST_TEXT) or b""
        return self._context.stand_ins.included_config(await self.filtered(text, paths.parent(path)))

    def _pin_urls(self, lines: list[Line]) -> None:
        """A fetch sends the user's credentials, and editors fetch by themselves."""
        approvals, seen = self._context.approvals, Item(self._file.directory, b"config", _URLS_SEEN)
        urls = [
            _item(self._file, line)
            for line in lines
            if line.entry and line.entry.name in keys.URLS[:2] and keys.is_network_url(line.entry.value)
            if not _is_of_misleading_remote(line.entry)
        ]
        if urls and seen not in approvals:
            for item in (*urls[:_MOST_PINNED], seen):
                approvals.add_own(item)


def _item(file: GuardedFile, line: Line) -> Item:
    return Item(file.directory, b"config", line.with_header)


def _path_in(entry: Entry) -> bytes:
    return entry.value.removeprefix(b"file://") if entry.name in keys.URLS else entry.value


def _parsed(config: bytes) -> tuple[list[Line], list[bool]]:
    """Its lines, and whether each is harmless wherever it stands."""
    lines = list(config_text.lines_of(config.removeprefix(BOM)))
    return lines, list(map(_is_harmless, lines))


_recently_parsed = functools.lru_cache(16)(_parsed)  # One git reads its config several times.


def _is_harmless(line: Line) -> bool:
    entry = line.entry
    return line.is_inert or (entry is not None and keys.is_allowed(entry) and not _is_of_misleading_remote(entry))


def _is_of_misleading_remote(entry: Entry) -> bool:
    return entry.section == b"remote" and _LEADS_AWAY.search(entry.subsection or b"") is not None
