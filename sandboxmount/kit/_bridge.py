"""Runs asyncio work for trio callers, on one daemon thread shared by every client.

Neither SDK works under trio. Trio never depends on that thread to make progress: a cancelled caller
waits a moment for the work to unwind, and then leaves it behind.
"""

import asyncio
import contextlib
import contextvars
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import trio

from sandboxmount.kit._errors import ErrorKind, SandboxError

T = TypeVar("T")
Translate = Callable[[Exception], SandboxError]

log = logging.getLogger(__name__)

_UNWIND_SECONDS = 0.1
_RECANCEL_SECONDS = 1.0
_FILE_THREADS = 32

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id: the thread does not survive a fork.
_loops_lock = threading.Lock()


def _shared_loop() -> asyncio.AbstractEventLoop:
    with _loops_lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            loop.set_default_executor(ThreadPoolExecutor(_FILE_THREADS, "kit-file"))
            # The SDKs leave failed tasks behind when a link drops. The caller has its own error by then.
            loop.set_exception_handler(lambda _, context: log.debug("asyncio: %s", context["message"]))
            threading.Thread(target=loop.run_forever, name="kit-asyncio", daemon=True).start()
        return _loops[os.getpid()]


def closed_error() -> SandboxError:
    return SandboxError(ErrorKind.FAILED, "used after it was closed")


class Job(Generic[T]):
    """A coroutine running on the asyncio thread. Except for `notify`, use it from trio."""

    def __init__(self, bridge: "Bridge", work: Callable[[], Awaitable[T]]) -> None:
        self._bridge = bridge
        self._token = trio.lowlevel.current_trio_token()
        self._news = trio.Event()
        self._cancelled = False
        self._task: asyncio.Task[T]
        self.done = False
        bridge.jobs.add(self)
        bridge.soon(self._begin, work)

    def notify(self) -> None:
        """Have `until` test its condition again. Safe from any thread."""
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._wake, idempotent=True)

    async def until(self, condition: Callable[[], object] = lambda: False) -> None:
        """Wait until the condition holds or the job ends. Cancelling the wait leaves the job running."""
        while not (self.done or condition()):
            await self._news.wait()

    @property
    def failed(self) -> bool:
        return self.done and (self._task.cancelled() or self._task.exception() is not None)

    def result(self) -> T:
        if self._task.cancelled():
            raise closed_error()
        return self._task.result()

    def cancel(self) -> None:
        if not (self.done or self._cancelled):
            self._cancelled = True
            self._bridge.soon(self._keep_cancelling)

    async def stop(self, patience: float = _UNWIND_SECONDS) -> None:
        """Cancel, and give the work a moment to clean up. Runs in a cancelled scope too."""
        self.cancel()
        with trio.move_on_after(patience, shield=True):
            await self.until()

    def _wake(self) -> None:
        if self.done:
            self._bridge.jobs.discard(self)
        news, self._news = self._news, trio.Event()
        news.set()

    # The rest runs on the asyncio thread.

    def _begin(self, work: Callable[[], Awaitable[T]]) -> None:
        self._task = asyncio.create_task(self._translated(work))
        self._task.add_done_callback(self._end)

    async def _translated(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            return await work()
        except SandboxError:
            raise
        except Exception as error:
            raise self._bridge.translate(error) from error

    def _end(self, _: object) -> None:
        self.done = True
        self.notify()

    def _keep_cancelling(self) -> None:
        # Modal's SDK can swallow a cancellation that coincides with a dropped connection.
        if self._task.cancel():
            again = asyncio.get_running_loop().call_later(_RECANCEL_SECONDS, self._keep_cancelling)
            self._task.add_done_callback(lambda _: again.cancel())


class Bridge:
    """One client's jobs, so that closing it can end them all."""

    def __init__(self, translate: Translate) -> None:
        self.translate = translate
        self.jobs: set[Job[Any]] = set()
        self._loop = _shared_loop()
        self._closed = False

    def soon(self, callback: Callable[..., object], *args: object) -> None:
        """Call on the asyncio thread, in order. The empty context keeps trio's variables out of the SDKs."""
        self._loop.call_soon_threadsafe(callback, *args, context=contextvars.Context())

    def start(self, work: Callable[[], Awaitable[T]]) -> Job[T]:
        if self._closed:
            raise closed_error()
        return Job(self, work)

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        job = self.start(work)
        try:
            await job.until()
        except BaseException:
            await job.stop()
            raise
        return job.result()

    async def close(self, *releases: Callable[[], Awaitable[None]], patience: float) -> None:
        """End every job and then run each of `releases`, giving each step `patience` seconds."""
        self._closed = True
        unfinished = list(self.jobs)
        for job in unfinished:
            job.cancel()
        with trio.move_on_after(patience, shield=True):
            for job in unfinished:
                await job.until()
        for release in releases:
            releasing = Job(self, release)
            with trio.move_on_after(patience, shield=True):
                await releasing.until()
            releasing.cancel()
