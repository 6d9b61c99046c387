"""Changes made with Kit's file calls alone. Each check is a call of its own, and receipts live in memory."""

import errno
import hashlib
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from sandboxmount.remote import paths, rule
from sandboxmount.remote.changes import Change, Op, Outcome
from sandboxmount.remote.direct import limits
from sandboxmount.remote.direct.excludes import exclude_copy
from sandboxmount.remote.direct.files import Files
from sandboxmount.remote.direct.reads import download, require_file
from sandboxmount.remote.errors import RequestEnded, os_error
from sandboxmount.remote.model import Stat
from sandboxmount.remote.transport import Step, read_exactly

_BLOCK = 1 << 20


@dataclass(frozen=True)
class _Upload:
    """A file's new contents, kept until the sandbox is known to have them."""

    directory: "tempfile.TemporaryDirectory[str]"
    path: bytes
    applied_on_base: bool
    conflict: bool
    kept_replaced: bool

    @property
    def contents(self) -> Path:
        return Path(self.directory.name, "contents")

    def outcome(self, found: Stat | None, *, is_ours: bool) -> Outcome:
        on_base = self.applied_on_base and is_ours
        return Outcome(stat=found, applied_on_base=on_base, conflict=self.conflict, kept_replaced=self.kept_replaced)


class FileCallChanges:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._outcomes: dict[str, Outcome] = {}
        self._begun: dict[str, Stat | None] = {}  # What was at the path when an attempt began to change it.
        self._uploads: dict[str, _Upload] = {}

    async def apply(self, step: Step, expires: float, forget: Sequence[str]) -> Outcome:
        self._forget(forget)
        change = step.change
        if change.id not in self._outcomes:
            if trio.current_time() > expires:
                raise RequestEnded("the change is too late to begin")
            try:
                outcome = await self._make(step)
            except OSError as error:
                outcome = Outcome(error.errno or errno.EIO)
            self._forget([change.id])
            self._outcomes[change.id] = outcome
        return self._outcomes[change.id]

    async def tidy(self, forget: Sequence[str]) -> None:
        self._forget([*forget, *self._uploads])

    def _forget(self, ids: Sequence[str]) -> None:
        for change_id in ids:
            self._outcomes.pop(change_id, None)
            self._begun.pop(change_id, None)
            self._discard_upload(change_id)

    def _discard_upload(self, change_id: str) -> None:
        if upload := self._uploads.pop(change_id, None):
            upload.directory.cleanup()

    async def _make(self, step: Step) -> Outcome:
        change = step.change
        match change.op:
            case Op.WRITE:
                return await self._write(step)
            case Op.MKDIR:
                return await self._make_directory(change)
            case Op.UNLINK | Op.RMDIR:
                return await self._remove(change)
        raise limits.refusal(errno.EXDEV if change.op is Op.RENAME else errno.ENOTSUP, change.path, limits.NO_SHELL)

    async def _make_directory(self, change: Change) -> Outcome:
        found = await self._files.find(change.path)
        if found and found.is_directory and change.id in self._begun:
            return Outcome(stat=found, applied_on_base=True)
        if rule.NOTHING in rule.choose(rule.plan(change), await self._observe(change, found)):
            return Outcome(stat=found)
        if found:
            raise os_error(errno.EEXIST)
        await self._require_parent(change.path)
        self._begun[change.id] = None
        await self._files.make_directory(change.path)
        return Outcome(stat=await self._files.find(change.path), applied_on_base=True)

    async def _remove(self, change: Change) -> Outcome:
        found = await self._files.find(change.path)
        facts = await self._observe(change, found)
        if rule.INTERRUPTED in facts or (found is None and change.id in self._begun):
            return Outcome()  # What an earlier attempt set out to remove has gone. Any file is someone else's work.
        steps = rule.choose(rule.plan(change), facts)
        if found is None:
            return Outcome(0 if rule.NOTHING in steps else errno.ENOENT)
        if found.is_directory != (change.op is Op.RMDIR):
            raise os_error(errno.EISDIR if found.is_directory else errno.ENOTDIR)
        kept = await self._keep_if_planned(steps, change, found)
        self._begun[change.id] = found
        try:
            await self._files.remove(change.path)
        except OSError as error:
            if error.errno == errno.ENOTSUP:
                raise limits.refusal(errno.ENOTSUP, change.path, limits.NO_SHELL) from error
            raise
        return Outcome(applied_on_base=rule.AT_BASE in facts, kept_replaced=kept)

    async def _write(self, step: Step) -> Outcome:
        change = step.change
        if (upload := self._uploads.get(change.id)) and (outcome := await self._resume(upload, change)):
            return outcome
        self._discard_upload(change.id)
        found = await self._files.find(change.path)
        facts = await self._observe(change, found)
        steps = rule.choose(rule.plan(change), facts)
        if rule.NOTHING in steps:
            return Outcome(stat=found)
        is_conflict, path = rule.BESIDE in steps, change.path
        if is_conflict and change.conflict_path:
            path = change.conflict_path
            if await self._files.find(path):
                raise os_error(errno.EEXIST)
            await exclude_copy(self._files, path)
        elif found:
            require_file(found)
        else:
            await self._require_parent(path)
        applied_on_base = change.is_whole or (found is None if change.create else rule.AT_BASE in facts)
        kept = found is not None and await self._keep_if_planned(steps, change, found)
        upload = _Upload(tempfile.TemporaryDirectory(prefix="sandboxmount-"), path, applied_on_base, is_conflict, kept)
        try:
            if found is not None and not change.is_whole:
                await download(self._files, change.path, found, upload.contents)
            await trio.to_thread.run_sync(_edit, upload.contents, step)
        except BaseException:
            upload.directory.cleanup()
            raise
        self._uploads[change.id] = upload
        self._begun.setdefault(change.id, found)
        return await self._send(upload)

    async def _observe(self, change: Change, found: Stat | None) -> set[str]:
        if found is None:
            return {rule.MISSING}
        facts = {
            rule.FILE: found.is_file,
            rule.DIRECTORY: found.is_directory,
            rule.AT_BASE: self._is_at_base(found, change) and await self._has_digest(found, change),
            rule.SAME_FILE: True,  # There is no telling.
            rule.OLDER: found.is_file and change.save and found.mtime_ns <= change.save.called_at_ns,
            rule.INTERRUPTED: self._was_changed_since_begun(change, found),
        }
        return {fact for fact, holds in facts.items() if holds}

    async def _has_digest(self, found: Stat, change: Change) -> bool:
        """True also if there is no telling."""
        if not (change.digest and found.is_file):
            return True
        with suppress(PermissionError), tempfile.TemporaryDirectory(prefix="sandboxmount-") as directory:
            await download(self._files, change.path, found, local := Path(directory, "theirs"))
            return await trio.to_thread.run_sync(_digest_of, local) == change.digest
        return True

    async def _keep_if_planned(self, steps: list[str], change: Change, found: Stat) -> bool:
        if not (rule.KEEP in steps and found.is_file and change.replaced_path):
            return False
        with tempfile.TemporaryDirectory(prefix="sandboxmount-") as directory:
            local = Path(directory, "theirs")
            await download(self._files, change.path, found, local)
            await exclude_copy(self._files, change.replaced_path)
            await self._files.upload(local, change.replaced_path)
        return True

    async def _resume(self, upload: _Upload, change: Change) -> Outcome | None:
        """Finish an upload whose reply was lost. None if the file shows no trace of it."""
        found = await self._files.find(upload.path)
        if found is None or not found.is_file:
            return None
        theirs = upload.contents.with_name("theirs")
        await download(self._files, upload.path, found, theirs)
        common = await trio.to_thread.run_sync(_common_length, theirs, upload.contents)
        their_size, our_size = theirs.stat().st_size, upload.contents.stat().st_size
        if common < min(their_size, our_size):
            if change.append and common > our_size - change.length:
                raise os_error(errno.ESTALE)  # Part of it may have landed, so appending again could repeat that.
            return None
        extra = their_size - our_size
        if extra < 0:
            return await self._send(upload)
        if extra > 0 and not change.append:
            return None
        return upload.outcome(found, is_ours=not extra)

    async def _send(self, upload: _Upload) -> Outcome:
        await self._files.upload(upload.contents, upload.path)
        found = await self._files.find(upload.path)
        return upload.outcome(found, is_ours=found is not None and found.size == upload.contents.stat().st_size)

    async def _require_parent(self, path: bytes) -> None:
        """Raises ENOENT for a missing parent, which Kit would otherwise create."""
        await self._files.stat(paths.parent(path))

    def _was_changed_since_begun(self, change: Change, found: Stat) -> bool:
        """Whether an earlier attempt of this change saw something else at its path."""
        if change.id not in self._begun:
            return False
        before = self._begun[change.id]
        return before is None or (before.is_directory, before.version) != (found.is_directory, found.version)

    def _is_at_base(self, found: Stat, change: Change) -> bool:
        base = change.base
        if base is None or found.is_directory or base.inode < 0:
            return base is not None and found.is_directory
        return (found.size, found.mtime_ns) == (base.size, self._files.stat_format.round(base.mtime_ns))


def _digest_of(local: Path) -> str:
    with local.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _edit(local: Path, step: Step) -> None:
    change = step.change
    local.touch()
    with local.open("r+b") as file:
        if change.append:
            file.seek(0, os.SEEK_END)
        elif change.keep is not None:
            file.truncate(change.keep)
        taken = 0
        for start, end in change.extents:
            if not change.append:
                file.seek(start)
            for offset in range(start, end, _BLOCK):
                if step.payload:
                    taken += file.write(read_exactly(step.payload, taken, min(_BLOCK, end - offset)))
        if not change.append:
            file.truncate(change.size)


def _common_length(first: Path, second: Path) -> int:
    """For how many bytes the files begin alike."""
    length = 0
    with first.open("rb") as one, second.open("rb") as other:
        while (ours := one.read(_BLOCK)) and (theirs := other.read(_BLOCK)):
            if ours != theirs:
                differing = (at for at, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1])
                return length + next(differing, min(len(ours), len(theirs)))
            length += len(ours)
    return length
