"""Each call of the Batched remote, as one request to the script."""

import errno
import logging
from collections.abc import Collection, Sequence

import trio

from sandboxmount.remote.batched import replies, requests
from sandboxmount.remote.batched.holder import Holders
from sandboxmount.remote.batched.listings import Scan
from sandboxmount.remote.batched.script.protocol import MAX_REQUEST_BLOB
from sandboxmount.remote.batched.worker import Exited, Head, OnFrame, Request, WorkerContext
from sandboxmount.remote.batched.workers import Workers
from sandboxmount.remote.changes import Change, Outcome
from sandboxmount.remote.clock import Clock
from sandboxmount.remote.errors import BadReply, RequestEnded, StagingLost, file_errno, os_error
from sandboxmount.remote.model import Chunk, Identity, Stat, Usage
from sandboxmount.remote.patience import Patience
from sandboxmount.remote.pool import Pool
from sandboxmount.remote.transport import MAX_READ, OnFile, OnListing, Part, Profile, Step, Transport

log = logging.getLogger(__name__)

_INLINE_LIMIT = 512 << 10
_BATCH_SIZE = 256
_LANES = 3
_LARGEST_PROMPT_READ = 1 << 20  # A longer one is bulk work.
_GROWTH_ALLOWED = 64 << 10  # A packed file may have doubled, and then grown by this much.
_BYTES_PER_PACKED_STAT = 512
_BYTES_PER_OUTCOME = 32 << 10
_NO_STAGING = (
    f"the sandbox has no writable temporary directory: appends and writes over {MAX_REQUEST_BLOB >> 20} MiB fail"
)


async def connect(pool: Pool, root: bytes, owner: str, patience: Patience, nursery: trio.Nursery) -> Transport | None:
    """None if the sandbox has no python3 that can run the script. Raises OSError for a root that cannot be entered."""
    context = WorkerContext(pool, Clock())
    workers = Workers(context, patience, nursery)
    try:
        head, _ = await _call(workers, Request(requests.hello(root, owner)))
        root, user, context.staging = replies.greeting(head, owner)
        root_stat = replies.stat(head, "root_stat")
    except Exited:
        raise  # Killed, or not reached in time. Another attempt may do better.
    except BadReply as error:
        log.debug("the batch script cannot run: %s", error)
        return None
    limits = () if context.staging else (_NO_STAGING,)
    profile = Profile(
        "batched", root, user, context.staging, _INLINE_LIMIT, _BATCH_SIZE, _LANES, limits, root_stat=root_stat
    )
    return BatchedTransport(profile, workers, context.clock, Holders(pool, nursery))


class BatchedTransport:
    def __init__(self, profile: Profile, workers: Workers, clock: Clock, holders: Holders) -> None:
        self.profile = profile
        self.holders = holders
        self._workers = workers
        self._clock = clock

    def time_ns(self) -> int:
        return self._clock.latest_ns(trio.current_time())

    def translate_ns(self, local_ns: int) -> int:
        return self._clock.translate_ns(local_ns)

    async def stat(self, path: bytes) -> Stat:
        head, _ = await _call(self._workers, Request(requests.stat(path)))
        return replies.stat(head)

    async def identify(self, path: bytes) -> Identity:
        return (await self.stat(path)).identity

    async def count_links(self, path: bytes) -> int:
        return (await self.stat(path)).links

    async def allowed_access(self, path: bytes) -> int:
        head, _ = await _call(self._workers, Request(requests.access(path)))
        return replies.number(head.get("allowed"), 0o7)

    async def scan(
        self, directories: Sequence[bytes], budget: int, descend: bool, found: OnListing, skip: Collection[bytes] = ()
    ) -> None:
        def deliver(head: Head, blob: bytes) -> None:
            for path, entries in scan.parse(head, blob):
                found(path, entries)

        # Someone may be waiting for the first directory, so rather than queue, do without the extras.
        has_extras = budget > 0 and (descend or len(directories) > 1) and self._workers.has_room_for_bulk
        if not has_extras:
            directories, budget, descend = directories[:1], 0, False
        scan = Scan(directories, budget, descend)
        head = requests.scan(directories, budget, descend, skip)
        deliver(*await _call(self._workers, Request(head, limit=scan.limit, bulk=has_extras), deliver))
        scan.finish()

    async def read(self, path: bytes, offset: int, length: int, expected: Stat) -> Chunk:
        length = min(length, MAX_READ)
        bulk = min(length, expected.size - offset) > _LARGEST_PROMPT_READ
        head = requests.read(path, offset, length)
        return replies.chunk(*await _call(self._workers, Request(head, limit=length, bulk=bulk)), path, offset, length)

    async def read_after(self, path: bytes, offset: int, sha256: str) -> Chunk | None:
        request = Request(requests.read_after(path, offset, MAX_READ, sha256), limit=MAX_READ, bulk=True)
        head, data = await _call(self._workers, request)
        return replies.chunk(head, data, path, offset, MAX_READ) if "stat" in head else None

    async def pack(self, files: Sequence[tuple[bytes, Stat]], found: OnFile) -> None:
        def deliver(head: Head, blob: bytes) -> None:
            for path, chunk in pack.parse(head, blob):
                found(path, chunk)

        if not files:
            return
        asked = [(path, min(2 * stat.size + _GROWTH_ALLOWED, MAX_READ)) for path, stat in files]
        pack = replies.Pack(asked)
        head = requests.pack(asked)
        limit = sum(most + most // 8 + _BYTES_PER_PACKED_STAT for _, most in asked)
        deliver(*await _call(self._workers, Request(head, limit=limit, bulk=True), deliver))

    async def usage(self, path: bytes) -> Usage:
        head, _ = await _call(self._workers, Request(requests.usage(path)))
        return replies.usage(head)

    async def count_directories(self, path: bytes, limit: int) -> int:
        head, _ = await _call(self._workers, Request(requests.count(path, limit), bulk=True))
        return replies.number(head.get("count"), limit)

    async def assemble(self, change: Change, parts: Sequence[Part], start: int) -> bool:
        head, _ = await _call(self._workers, Request(requests.assemble(change, parts, start), assembly=parts[0].name))
        return head.get("added") is True

    async def apply(self, steps: Sequence[Step], expires: float, forget: Sequence[str]) -> list[Outcome]:
        inline: list[bytes] = []
        room = MAX_REQUEST_BLOB
        for step in steps:
            try:
                if not step.parts and step.change.length > room:
                    raise os_error(errno.EFBIG)
                inline.append(step.read_inline())
            except OSError as error:
                if not inline:
                    return [Outcome(error.errno or errno.EIO, reached_sandbox=False)]
                break
            room -= len(inline[-1])
        sent = steps[: len(inline)]
        outcomes = replies.Outcomes(sent)
        head = requests.apply(sent, self._clock.in_sandbox(expires), forget)
        assembly = next((step.parts[0].name for step in sent if step.parts), None)
        request = Request(head, b"".join(inline), limit=len(sent) * _BYTES_PER_OUTCOME, assembly=assembly)
        try:
            last, blob = await _call(self._workers, request, outcomes.add)
        except OSError as error:  # It is no change's outcome, so what was done is unknown.
            raise BadReply(f"the batch broke off: {error.strerror}") from error
        if last.get("staging_lost") and steps[0].parts:
            raise StagingLost
        outcomes.add(last, blob)
        replies.require(outcomes.gathered, "no outcome")
        return outcomes.gathered

    async def tidy(self, forget: Sequence[str]) -> None:
        await _call(self._workers, Request(requests.tidy(forget)))


def _refuse_frame(head: Head, blob: bytes) -> None:
    raise BadReply("the reply has more than one frame")


async def _call(workers: Workers, request: Request, on_frame: OnFrame = _refuse_frame) -> tuple[Head, bytes]:
    head, blob = await workers.call(request, on_frame)
    if isinstance(head.get("refused"), str):
        raise RequestEnded(f"the script refused: {head['refused']!r:.100}")
    if "errno" in head:
        raise os_error(file_errno(head["errno"]))
    return head, blob
