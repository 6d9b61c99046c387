"""Ends a slow request when a signal comes for the program that waits for it.

pyfuse3 passes on none of the kernel's interrupts, and the kernel then waits for our answer even after SIGKILL.
So /proc is asked about each request that takes long, and the request is cancelled and answered with EINTR.
"""

import errno
from enum import Enum, auto
from types import TracebackType
from typing import NoReturn

import trio

from sandboxmount import callers
from sandboxmount.fuse import task_scope
from sandboxmount.remote import Signal, os_error

_CHECK_SECONDS = 0.15
_CTRL_C_CHECKS = 4  # Few programs repeat a stat after EINTR, so a request that is merely slow gets time to finish.


class InterruptOn(Enum):
    """What ends a request."""

    # A change may still happen, so a caller who lives on must hear its true result. Nor may a mapped page fail to load.
    KILLED = auto()
    CTRL_C = auto()  # Also a SIGINT that the program handles, as Python and git do.


class Request:
    """A `with` block around one request. It raises EINTR if the request is interrupted."""

    __slots__ = ("_ctrl_c_checks", "_interrupts", "_is_cancelled", "_is_opener", "_scope", "_thread", "_until")

    def __init__(self, interrupts: "Interrupts", thread: int, until: InterruptOn, is_opener: bool) -> None:
        self._interrupts, self._thread, self._until, self._is_opener = interrupts, thread, until, is_opener
        self._ctrl_c_checks = 0
        self._is_cancelled = False
        self._scope = task_scope.current.get()

    def __enter__(self) -> None:
        self._interrupts.add(self)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._interrupts.remove(self)
        if self._is_cancelled and self._scope.renew(kind, error, trace):
            raise os_error(errno.EINTR)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._scope.cancel()

    def is_interrupted(self) -> bool:
        """A request on an open file does not name its caller. That is some thread of the opener or of its descendants.

        So it ends only if all of those that wait for us are interrupted.
        """
        threads = list(callers.waiting_threads(self._thread)) if self._is_opener else [self._thread]
        signals = list(map(callers.signals_of, threads))
        if self._until is InterruptOn.CTRL_C and any(each.is_ctrl_c for each in signals):
            self._ctrl_c_checks += 1
        heeds_ctrl_c = self._ctrl_c_checks >= _CTRL_C_CHECKS
        return bool(signals) and all(each.is_fatal or (each.is_ctrl_c and heeds_ctrl_c) for each in signals)


class Interrupts:
    def __init__(self) -> None:
        self._requests: set[Request] = set()
        self._openers: dict[int, int] = {}  # By handle.
        self._is_idle = False
        self._busy = Signal()

    def of_caller(self, thread: int, until: InterruptOn) -> Request:
        return Request(self, thread, until, is_opener=False)

    def of_handle(self, handle: int, until: InterruptOn) -> Request:
        return Request(self, self._openers.get(handle, 0), until, is_opener=True)

    def note_open(self, handle: int, thread: int) -> None:
        self._openers[handle] = thread

    def note_release(self, handle: int) -> None:
        self._openers.pop(handle, None)

    def add(self, request: Request) -> None:
        self._requests.add(request)
        if self._is_idle:
            self._is_idle = False
            self._busy.notify()

    def remove(self, request: Request) -> None:
        self._requests.remove(request)

    async def run(self) -> NoReturn:
        while True:
            earlier = set(self._requests)
            await trio.sleep(_CHECK_SECONDS)
            for request in earlier & self._requests:
                if request.is_interrupted():
                    request.cancel()
            if not self._requests:
                self._is_idle = True
                await self._busy.wait()
