"""Chooses, for each call, between Kit and a snippet."""

import errno
import time
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace

import trio

from sandboxmount.remote import paths
from sandboxmount.remote.changes import Change, Op, Outcome
from sandboxmount.remote.direct import limits, prefetch
from sandboxmount.remote.direct.files import Files
from sandboxmount.remote.direct.names import eilseq_if_mangled
from sandboxmount.remote.direct.reads import RangeReader, WholeReader, read_unchanged
from sandboxmount.remote.direct.shell import Shell, numbers
from sandboxmount.remote.direct.survey import Survey, survey
from sandboxmount.remote.direct.with_shell import INLINE_LIMIT, ShellChanges
from sandboxmount.remote.direct.without_shell import FileCallChanges
from sandboxmount.remote.errors import BadReply, os_error
from sandboxmount.remote.model import Chunk, Identity, Stat, Usage, is_link_target
from sandboxmount.remote.pool import Pool
from sandboxmount.remote.transport import MAX_READ, OnFile, OnListing, Profile, Step, Transport

_LANES = 8


async def connect(pool: Pool, root: bytes, owner: str) -> Transport:
    """One attempt. Raises OSError for a root that is missing, not a directory or not searchable."""
    return DirectTransport(pool, await survey(pool, root, owner))


class DirectTransport:
    holders = None

    def __init__(self, pool: Pool, found: Survey) -> None:
        self._files = Files(pool, found.stat_format)
        self._file_call_changes = FileCallChanges(self._files)
        self._clock = found.clock
        self._shell: Shell | None = None
        self._shell_changes: ShellChanges | None = None
        self._reader: RangeReader | WholeReader = WholeReader(self._files)
        if found.clock is not None:
            self._shell = Shell(pool)
            self._shell_changes = ShellChanges(self._files, self._shell, found.clock, found.staging)
            self._reader = RangeReader(self._files, self._shell)
        self.profile = Profile(
            name="direct",
            root=found.root,
            user=found.user,
            staging=found.staging,
            inline_limit=INLINE_LIMIT,
            batch_size=1,
            lanes=_LANES,
            limits=limits.describe(
                resolution_ns=found.stat_format.resolution_ns,
                has_shell=self._shell is not None,
                has_staging=found.staging is not None,
                listing_limit=pool.traits.listing_limit,
            ),
            deadline_error=found.clock.deadline_error if found.clock else 0.0,
            tells_time=found.clock is not None,
        )

    def time_ns(self) -> int:
        """With no shell to tell the time, this machine's has to do."""
        return self._clock.latest_ns(trio.current_time()) if self._clock else time.time_ns()

    def translate_ns(self, local_ns: int) -> int:
        return self._clock.translate_ns(local_ns) if self._clock else local_ns

    async def stat(self, path: bytes) -> Stat:
        found = await self._files.stat(path)
        if found.is_symlink and found.target is None and self._shell:
            target = (await self._shell.ask("readlink", path=path)).output
            return found._replace(target=target if is_link_target(target) else None)
        return found

    async def identify(self, path: bytes) -> Identity:
        if self._shell is None:
            raise os_error(errno.ENOTSUP)
        number, _, birth = (await self._shell.ask("identify", path=path)).details.partition(b" ")
        return 0, sum(numbers(number)), zlib.crc32(birth)

    async def count_links(self, path: bytes) -> int:
        if self._shell is None:
            raise os_error(errno.ENOTSUP)
        return min(sum(numbers((await self._shell.ask("links", path=path)).details)), 2**31)

    async def allowed_access(self, path: bytes) -> int:
        return sum(numbers((await self._shell.ask("allowed", path=path)).details)) & 0o7 if self._shell else 0

    async def scan(
        self, directories: Sequence[bytes], budget: int, descend: bool, found: OnListing, skip: Collection[bytes] = ()
    ) -> None:
        await prefetch.scan(self._files, directories, budget, found)

    async def read(self, path: bytes, offset: int, length: int, expected: Stat) -> Chunk:
        length = min(length, MAX_READ)
        with eilseq_if_mangled(path):
            wants_all = expected.is_file and offset == 0 and expected.size <= length and not paths.is_pseudo(path)
            if wants_all and (chunk := await read_unchanged(self._files, path, expected)):
                return chunk
            return await self._reader.read(path, offset, length, expected)

    async def read_after(self, path: bytes, offset: int, sha256: str) -> Chunk | None:
        return None

    async def pack(self, files: Sequence[tuple[bytes, Stat]], found: OnFile) -> None:
        await prefetch.pack(self._files, files, found)

    async def usage(self, path: bytes) -> Usage:
        if self._shell is None:
            raise limits.refusal(errno.ENOTSUP, path, limits.NO_SHELL)
        figures = numbers((await self._shell.ask("usage", path=path)).details)
        if len(figures) != len(Usage._fields) or not 0 < figures[0] < 2**31:
            raise BadReply("the sandbox's figures for its disk make no sense")
        return Usage(*(min(figure, 2**63 - 1) for figure in figures))

    async def count_directories(self, path: bytes, limit: int) -> int:
        if self._shell is None:
            return limit
        try:
            counted = sum(numbers((await self._shell.ask("count", path=path, limit=limit)).details))
        except OSError:
            return limit
        return min(counted or limit, limit)

    async def apply(self, steps: Sequence[Step], expires: float, forget: Sequence[str]) -> list[Outcome]:
        step = steps[0]
        try:
            if paths.may_be_mangled(step.change.path):
                await self._refuse_if_mangled(step.change)
            return [await self._apply(step, expires, forget)]
        except OSError as error:
            return [Outcome(error.errno or errno.EIO)]
        finally:
            self._reader.forget()

    async def tidy(self, forget: Sequence[str]) -> None:
        await self._file_call_changes.tidy(forget)
        if self._shell_changes:
            await self._shell_changes.tidy(forget)

    async def _apply(self, step: Step, expires: float, forget: Sequence[str]) -> Outcome:
        if self._shell_changes is None:
            return await self._file_call_changes.apply(step, expires, forget)
        if self._shell_changes.can_carry(step):
            return await self._shell_changes.apply(step, expires, forget)
        change = step.change
        if change.append:
            raise limits.refusal(errno.EROFS, change.path, limits.NO_STAGING)
        written = await self._file_call_changes.apply(step, expires, forget)
        if written.stat is None:
            return written
        path = change.conflict_path if written.conflict else None
        attributes = replace(change, op=Op.SETATTR, path=path or change.path, extents=(), linked_inode=0)
        try:
            return replace(written, stat=(await self._shell_changes.apply(Step(attributes), expires, ())).stat)
        except OSError:  # As in any write, a refused chmod, chown or utime is no failure.
            return written

    async def _refuse_if_mangled(self, change: Change) -> None:
        """Raises EILSEQ if the name is a listing's stand-in for one that is not UTF-8.

        Otherwise a write would make a second file under the mangled name, and a removal would seem to succeed.
        """
        directory, name = paths.split(change.path)
        if await self._files.find(change.path) is None and name in await self._files.list(directory):
            raise limits.refusal(errno.EILSEQ, change.path, limits.NAMES)
