"""Delivers a change that git made under a lock which was granted here, with no link."""

import errno
import itertools
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import trio

from sandboxmount.remote import MAX_READ, Change, NoAnswer, Op, Outcome, Remote, Stat, Version, derived_id, os_error
from sandboxmount.vfs import git_files

_PAUSES = (0.2, 0.5, 1.0, 2.0, 0.0)  # After each try at which someone in the sandbox holds a lock.
_LARGEST_FILE = 256 << 20


class GitUpdate:
    """It takes the name if the sandbox's file still means what ours did, and otherwise its conflict name.

    Git's locks are taken and released in the same batch as the rename, so a cut link does not leave them held.
    Any step may be repeated, by this mount or a later one.
    """

    def __init__(self, remote: Remote, change: Change, spool: Path | None) -> None:
        file = git_files.git_file(change.paths[-1])
        assert file and change.expects
        self._remote = remote
        self._change = change
        self._spool = spool
        self._file = file
        self._expects = change.expects
        self._index_lock = change.expects.directory + b"/index.lock"
        self._seen: dict[bytes, Stat | None] = {}
        self._lock_size = 1 + int(derived_id(change.id), 16) % 4000  # So many zeros mark a lock as this change's.

    async def deliver(self) -> Outcome:
        """Raises only NoAnswer."""
        try:
            return await (self._rename() if self._change.op is Op.RENAME else self._append())
        except NoAnswer:
            raise
        except OSError as error:
            return Outcome(error.errno or errno.EIO, reached_sandbox=False)

    async def _append(self) -> Outcome:
        ref = git_files.git_file(self._file.ref_of_stack or b"")
        if ref and await git_files.meaning(ref, self._read) != self._expects.meaning:
            return await self._apply_beside()
        return await self._apply(self._change)

    async def _rename(self) -> Outcome:
        change, own_lock = self._change, self._file.path + b".lock"
        for attempt, pause in enumerate(_PAUSES):
            held = await self._locks_of_others({own_lock, self._index_lock})
            if await self._stat(change.path) is None:
                return await self._outcome_of_earlier_try()
            try:
                meaning = await git_files.meaning(self._file, self._read)
                theirs = self._seen[self._file.path]
                checkout = await git_files.checkout(self._expects.directory, self._file, self._read)
            except NoAnswer:
                raise
            except OSError:
                break
            # If the link returned while git had the index locked, git itself has seen HEAD and the branch.
            is_checked = checkout and (self._expects.checkout or self._file.name != b"index")
            if meaning != self._expects.meaning or (is_checked and checkout != self._expects.checkout):
                break
            needs_index_lock = checkout and not self._expects.has_index_lock
            locks = sorted({own_lock, self._index_lock} if needs_index_lock else {own_lock})
            rename = replace(change, replaces=theirs.version if theirs else None)
            if held.isdisjoint(locks) and (outcome := await self._apply_locked(rename, locks, attempt)):
                return outcome
            await trio.sleep(pause)
        return await self._apply_beside()

    async def _outcome_of_earlier_try(self) -> Outcome:
        """The rename's receipt may have gone, if it was answered and the removal of the locks was not."""
        base = self._change.base
        for path in (self._file.path, self._change.conflict_path):
            if path and base and (stat := await self._stat(path)) and stat.version.has_contents_of(base):
                return Outcome(stat=stat, applied_on_base=True, conflict=path != self._file.path)
        return await self._apply(self._change)

    async def _apply_locked(self, rename: Change, locks: list[bytes], attempt: int) -> Outcome | None:
        """None if a lock could not be taken."""
        ids = (derived_id(f"{rename.id} {attempt} {step}") for step in itertools.count())
        versions = {lock: Version(-number, 0, 0, 0) for number, lock in enumerate(locks, 1)}
        steps = [Change(Op.WRITE, lock, next(ids), create=True, exclusive=True, size=self._lock_size) for lock in locks]
        steps += [rename, *(Change(Op.UNLINK, lock, next(ids), base_is_required=True) for lock in locks)]
        result = None
        while steps:
            batch = [replace(step, base=versions.get(step.path, step.base)) for step in steps]
            for outcome in await self._remote.apply(
                [(step, None) for step in batch[: self._remote.profile.batch_size]]
            ):
                step = steps.pop(0)
                if step is rename:
                    result = outcome
                elif outcome.error:
                    await self._locks_of_others(set(locks))
                    return result
                elif outcome.stat:
                    versions[step.path] = outcome.stat.version
        return result

    async def _locks_of_others(self, locks: set[bytes]) -> set[bytes]:
        """Those that an earlier try has left are removed."""
        held = set()
        for lock in sorted(locks):
            if stat := await self._stat(lock):
                if stat.size == self._lock_size and await self._read(lock) == bytes(stat.size):
                    await self._apply(Change(Op.UNLINK, lock, base=stat.version, base_is_required=True))
                else:
                    held.add(lock)
        return held

    async def _apply_beside(self) -> Outcome:
        outcome = await self._apply(self._change.to_conflict_name())
        return replace(outcome, conflict=not outcome.error)

    async def _apply(self, change: Change) -> Outcome:
        return (await self._remote.apply([(change, self._spool)]))[0]

    async def _stat(self, path: bytes) -> Stat | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return await self._remote.stat(path)
        return None

    async def _read(self, path: bytes) -> bytes | None:
        """If the file changes meanwhile, the version in `_seen` is out of date, and fails as a precondition."""
        stat = self._seen[path] = await self._stat(path)
        if stat is None or stat.is_directory:
            return None
        if not stat.is_file or stat.size > _LARGEST_FILE:
            raise os_error(errno.EINVAL)
        offsets = range(0, stat.size, MAX_READ)
        return b"".join([(await self._remote.read(path, offset, MAX_READ, stat)).data for offset in offsets])
