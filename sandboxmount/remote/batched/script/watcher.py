"""Watches directories for one mount, until its input ends or falls silent. `protocol` describes the frames."""

from __future__ import annotations

import os
import select
import signal
import sys
import time
from collections import deque
from contextlib import suppress

from . import frames, protocol, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterable, Iterator

    from .frames import Head
    from .inotify import Inotify
    from .watched import Watched

_GATHER_SECONDS = 0.01
_REST_PER_EVENT = 0.0002  # In a flood, frames come more rarely, and so repeat less.
_LONGEST_CHECK = 5.0  # Seconds for a sweep, or for one new directory.
_LONGEST_REST = 0.1


class Watcher:
    def __init__(self, kernel: Inotify, watched: Watched) -> None:
        self._kernel = kernel
        self._watched = watched
        self._decoder = frames.Decoder(protocol.MAX_REQUEST_HEAD, 0)
        self._jobs: deque[Iterator[None]] = deque()
        self._sweeps: deque[Iterator[None]] = deque()  # These wait for the other jobs.
        self._answers: Head = {}
        self._serial = 0
        self._sends_at = self._rests_until = 0.0  # The first is 0 while there may be nothing to send.

    def run(self) -> None:
        while True:
            wait = max(0, self._sends_at - time.monotonic()) if self._sends_at else None
            ready = select.select([0, self._kernel.descriptor], [], [], 0 if self._jobs or self._sweeps else wait)[0]
            if self._kernel.descriptor in ready:
                for event in self._kernel.read():
                    self._watched.take_event(*event)
            if 0 in ready and not self._take_requests():
                return
            queue = self._jobs or self._sweeps
            if ready or queue:
                self._sends_at = self._sends_at or max(time.monotonic() + _GATHER_SECONDS, self._rests_until)
            if queue and _is_finished(queue[0]):
                queue.popleft()
            if self._sends_at and time.monotonic() >= self._sends_at:
                self._send()
            elif not queue and ready == [self._kernel.descriptor]:
                time.sleep(_GATHER_SECONDS / 4)  # The kernel merges repeated events for less than we can.

    def _take_requests(self) -> bool:
        data = os.read(0, 1 << 20)
        self._decoder.feed(data)
        signal.alarm(protocol.WATCHER_PATIENCE)
        while frame := self._decoder.take():
            request = frame[0]
            for number in request.get("release", ()):
                self._watched.release(number)
            for number, path in request.get("watch", ()):
                self._jobs.append(in_time(self._watched, [(number, self._watched.add(number, path.encode("latin-1")))]))
            for number in request.get("check", ()):
                self._jobs.append(in_time(self._watched, [(number, self._watched.check(number, is_awaited=True))]))
            if "stat" in request:
                self._answers["stat"] = None
                with suppress(OSError):
                    self._answers["stat"] = stats.describe(request["stat"].encode("latin-1"))
            if "sweep" in request:
                self._sweeps.append(self._sweep())
        return bool(data)

    def _sweep(self) -> Iterator[None]:
        newest_first = list(self._watched.numbered)[::-1]
        yield from in_time(self._watched, ((number, self._watched.check(number)) for number in newest_first))
        self._answers["swept"] = True

    def _send(self) -> None:
        head, self._answers = {**self._watched.take_news().report(), **self._answers}, {}
        self._sends_at, self._rests_until = (
            0,
            time.monotonic() + min(len(head.get("events", ())) * _REST_PER_EVENT, _LONGEST_REST),
        )
        if head:
            _write({**head, "serial": self._serial})
            self._serial += 1


def in_time(watched: Watched, checks: Iterable[tuple[int, Iterator[None]]]) -> Iterator[None]:
    """Those that there is no time for get an empty digest, so that a slow disk is not kept busy."""
    left = _LONGEST_CHECK
    for number, steps in checks:
        is_done = False
        while left > 0 and not is_done:
            started = time.monotonic()
            is_done = _is_finished(steps)
            left -= time.monotonic() - started
            yield
        if not is_done:
            watched.report_digest(number, "", is_awaited=True)


def _is_finished(steps: Iterator[None]) -> bool:
    """Takes one step, if there is another."""
    return next(steps, True) is True


def _write(head: Head) -> None:
    sys.stdout.buffer.write(frames.encode(head))
    sys.stdout.buffer.flush()


def serve(skip: list[str]) -> int:
    signal.alarm(protocol.WATCHER_PATIENCE)  # The signal ends it even while it waits to write to a link that has died.
    try:
        from .inotify import Inotify  # It needs ctypes, which a Python may lack.
        from .watched import Watched

        kernel = Inotify()
    except (AttributeError, ImportError, OSError):
        return protocol.EXIT_CANNOT_WATCH
    Watcher(kernel, Watched(kernel, {bytes.fromhex(name) for name in skip})).run()
    return 0
