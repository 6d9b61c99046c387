"""A mount's access to its store. Jobs run in order and off the event loop, and a run of them shares one sync."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn, TypeVar

import trio

from sandboxmount.history import HistoryError
from sandboxmount.history.limits import Limits, prune, prune_unused
from sandboxmount.history.store import LOG, Store
from sandboxmount.remote import Signal

T = TypeVar("T")
log = logging.getLogger(__name__)

_MOST_WAITING = 128 << 20
_REST_SECONDS = 0.25
_RETRY_SECONDS = 5.0
_MOST_RETRIED = 10_000
_PRUNE_SECONDS = 3600.0
_PRUNES_PER_LIMIT = 64


class _Job(NamedTuple):
    run: Callable[[Store], object]
    size: int
    is_ours: bool  # It records a change of ours, which no later look at the sandbox could make up for.


class Recorder:
    def __init__(self, store: Store, limits: Limits, skew_ns: int) -> None:
        self.limits = limits
        self.directory = store.directory
        self.tops: set[bytes] = set()  # The tracked directories, as of the last job.
        self.problem: str | None = None  # Why the last jobs failed, or that saves have been lost.
        self._store = store
        self._skew_ns = skew_ns  # How far the sandbox's clock is ahead.
        self._jobs = deque[_Job]()
        self._waiting_bytes = 0
        self._has_failed = self._has_lost_saves = False
        self._turn = threading.Lock()
        self._submitted = Signal()
        self._pruned_at = -math.inf

    def submit(self, job: Callable[[Store], object], size: int = 0, *, is_ours: bool = False) -> None:
        """`size` is the memory that the job holds. If the disk falls too far behind, the whole mount waits for it."""
        self._jobs.append(_Job(job, size, is_ours))
        self._waiting_bytes += size
        self._submitted.notify()
        if self._waiting_bytes > _MOST_WAITING:
            self.flush_now()

    async def call(self, job: Callable[[Store], T]) -> T:
        """Raises HistoryError."""
        results: list[T] = []
        self.submit(lambda store: results.append(job(store)))
        await self.flush()
        if self._has_failed or not results:
            raise HistoryError(self.problem or "the history could not be written")
        return results[0]

    async def flush(self) -> None:
        if self._jobs or self._turn.locked():
            await trio.to_thread.run_sync(self.flush_now)

    def flush_now(self) -> None:
        with self._turn:
            self._waiting_bytes = 0
            if jobs := [self._jobs.popleft() for _ in range(len(self._jobs))]:
                self._run(jobs)

    async def start(self) -> None:
        if (self.directory / LOG).exists():
            with suppress(HistoryError):
                await self.call(lambda _: None)

    async def run(self) -> NoReturn:
        try:
            await trio.to_thread.run_sync(prune_unused, self.directory.parent, self._now_ns())
            while True:
                with trio.move_on_after(_PRUNE_SECONDS) as waiting:
                    await self._submitted.until(lambda: self._jobs)
                await (self.start() if waiting.cancelled_caught else self.flush())
                await trio.sleep(_RETRY_SECONDS if self._has_failed else _REST_SECONDS)
        finally:
            self.flush_now()

    def _now_ns(self) -> int:
        """Nothing expires only because this machine's clock is ahead."""
        return time.time_ns() + min(self._skew_ns, 0)

    def _run(self, jobs: list[_Job]) -> None:
        store = self._store
        try:
            with store.writing() as timeline:
                for job in jobs:
                    job.run(store)
                self.tops = timeline.to_track()
            jobs.clear()
            is_due = time.monotonic() > self._pruned_at + _PRUNE_SECONDS
            if is_due or store.bytes_added > self.limits.size // _PRUNES_PER_LIMIT:
                store.bytes_added, self._pruned_at = 0, time.monotonic()
                prune(store, self.limits, self._now_ns())
        except Exception as error:  # The mount goes on without its history.
            problem = f"cannot write the history in {self.directory}: {getattr(error, 'strerror', None) or error}"
            if problem != self.problem:
                log.warning("%s", problem, exc_info=not isinstance(error, OSError | HistoryError))
            self.problem, self._has_failed = problem, True
            self._retry([job for job in jobs if job.is_ours])
        else:
            self._has_failed = False
            self.problem = "some saves were not kept while it could not be written" if self._has_lost_saves else None

    def _retry(self, jobs: list[_Job]) -> None:
        size = sum(job.size for job in jobs)
        while size > _MOST_WAITING // 2 or len(jobs) > _MOST_RETRIED:
            size, self._has_lost_saves = size - jobs.pop().size, True
        self._waiting_bytes += size
        self._jobs.extendleft(reversed(jobs))
