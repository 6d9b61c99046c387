"""Keeps scripts running for as long as requests keep coming, since a running one answers in one round trip.

Nothing here ever asks a script to end: each exits by itself once it has been left alone.
"""

import math
from contextlib import AsyncExitStack, nullcontext, suppress
from signal import SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGTERM

import trio

from sandboxmount import bundle, kit
from sandboxmount.remote.batched import script
from sandboxmount.remote.batched.script import protocol
from sandboxmount.remote.batched.worker import Exited, Head, OnFrame, Request, Worker, WorkerContext
from sandboxmount.remote.concurrency import Signal
from sandboxmount.remote.errors import RequestEnded
from sandboxmount.remote.patience import Patience, Wait

MOST_WORKERS = 8
MOST_BULK_WORKERS = 5
_FRESH_FOR = protocol.LINGER - 1
_RECYCLE_BYTES = 64 << 20
_TRIES = 3
# Exit statuses that do not mean a broken python3. Any other, before a first reply, makes Direct take over.
_INCONCLUSIVE_EXITS = (protocol.EXIT_UNASKED, *(128 + number for number in (SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGTERM)))


class Unusable(RequestEnded):
    """The sandbox's python3 is missing, or cannot run the script."""


class Workers:
    """A pool of running scripts, each of which serves one request at a time."""

    def __init__(self, context: WorkerContext, patience: Patience, nursery: trio.Nursery) -> None:
        self._context = context
        self._patience = patience
        self._nursery = nursery
        self._slots = trio.Semaphore(MOST_WORKERS)
        self._bulk_slots = trio.Semaphore(MOST_BULK_WORKERS)
        self._idle: list[Worker] = []  # The most recently used is last, so that a surplus ages and goes.
        self._scopes: dict[Worker, trio.CancelScope] = {}  # Of workers that are idle or busy.
        self._starting: list[trio.CancelScope] = []
        self._start_errors: list[kit.SandboxError] = []
        self._waiting = 0
        self._changed = Signal()

    @property
    def has_room_for_bulk(self) -> bool:
        return self._bulk_slots.value > 0

    async def call(self, request: Request, on_frame: OnFrame) -> tuple[Head, bytes]:
        """As `Worker.exchange`. Every request is safe to repeat, so a script that has gone is simply replaced."""

        def on_early_frame(head: Head, blob: bytes) -> None:
            on_frame(head, blob)
            if request.bulk:
                self._keep_a_spare()

        async with self._bulk_slots if request.bulk else nullcontext(), self._slots:
            tries, first_wait = 0, self._patience.seconds(Wait.FIRST_REQUEST)
            while True:
                tries += 1
                worker = await self._take(first_wait, request.assembly)
                try:
                    last = await worker.exchange(request, on_early_frame)
                except Exited as exited:
                    self._discard(worker)
                    if not (worker.served or exited.code in _INCONCLUSIVE_EXITS):
                        raise Unusable(str(exited)) from exited
                    if tries == _TRIES:
                        raise
                    if exited.code == protocol.EXIT_UNASKED:  # The link is slower than when it was measured.
                        first_wait = self._patience.longest
                    for sibling in self._idle[:]:  # Whatever ended it has probably ended them.
                        self._discard(sibling)
                except BaseException:
                    self._discard(worker)
                    raise
                else:
                    self._release(worker)
                    return last

    async def _take(self, first_wait: float, assembly: str | None) -> Worker:
        """Return the first worker that becomes idle or finishes starting."""
        self._waiting += 1
        try:
            while True:
                if assembly:
                    self._idle.sort(key=lambda each: each.assembly == assembly)
                while self._idle:
                    worker = self._idle.pop()
                    if trio.current_time() < worker.heard_at + _FRESH_FOR:
                        return worker
                    self._retire(worker)
                if self._start_errors:
                    raise self._start_errors.pop()
                if len(self._starting) < self._waiting:
                    self._start(first_wait)
                await self._changed.wait()
        except trio.Cancelled:
            if self._starting:  # It may be stuck, and must not hold up the next caller too.
                self._starting.pop(0).cancel()
            raise
        finally:
            self._waiting -= 1
            del self._start_errors[self._waiting :]
            self._changed.notify()

    def _keep_a_spare(self) -> None:
        """While one worker streams what nobody waits for, the next call should find another."""
        if not self._idle and not self._starting and len(self._scopes) < MOST_WORKERS:
            self._start(0)

    def _release(self, worker: Worker) -> None:
        if worker.bytes_transferred > _RECYCLE_BYTES:
            self._retire(worker)
        elif worker in self._scopes:
            self._idle.append(worker)
            self._changed.notify()

    def _retire(self, worker: Worker) -> None:
        """Let the worker exit by itself. Closing its stream would drop a network connection that can be reused."""
        if scope := self._forget(worker):
            scope.deadline = worker.heard_at + 2 * protocol.LINGER

    def _discard(self, worker: Worker) -> None:
        if scope := self._forget(worker):
            scope.cancel()

    def _forget(self, worker: Worker) -> trio.CancelScope | None:
        if worker in self._idle:
            self._idle.remove(worker)
        self._changed.notify()
        return self._scopes.pop(worker, None)

    def _start(self, first_wait: float) -> None:
        """The script waits at least this long for its first request."""
        extra = math.ceil(first_wait - protocol.LINGER)
        argv = [*bundle.command(script), *([str(extra)] if extra > 0 else [])]
        scope = trio.CancelScope()
        self._starting.append(scope)
        self._nursery.start_soon(self._run_process, argv, scope)

    async def _run_process(self, argv: list[str], scope: trio.CancelScope) -> None:
        """Keeps one script's process open, from its start to its exit."""
        with scope:
            async with AsyncExitStack() as stack:
                try:
                    async with self._context.pool.handle() as handle:
                        process = await stack.enter_async_context(handle.spawn(argv, timeout=0))
                except kit.SandboxError as error:
                    if len(self._start_errors) < self._waiting:
                        self._start_errors.append(error)
                    return
                finally:
                    if scope in self._starting:
                        self._starting.remove(scope)
                    self._changed.notify()
                await trio.lowlevel.checkpoint_if_cancelled()
                await self._offer_until_exit(Worker(process, self._context), process, scope)

    async def _offer_until_exit(self, worker: Worker, process: kit.Process, scope: trio.CancelScope) -> None:
        self._scopes[worker] = scope
        self._idle.append(worker)
        try:
            with suppress(kit.SandboxError):
                await process.wait()
            # A request must learn how it ended, or else a python3 that always fails would be started without end.
            await self._changed.until(
                lambda: worker not in self._scopes or (worker in self._idle and not self._waiting)
            )
        finally:
            self._forget(worker)
