"""Ends a request when a signal comes for the thread that waits for it, by cancelling it and answering EINTR.

The kernel sends an interrupt for the first signal, whichever that is, and waits for our answer even after SIGKILL.
It names no signal and sends no second interrupt. So from then on /proc is asked what is pending for that one thread.
"""

import errno
from enum import Enum, auto
from types import TracebackType

import trio

from sandboxmount import callers
from sandboxmount.fuse import shim, task_scope
from sandboxmount.remote import os_error

_CHECK_SECONDS = 0.15  # A quick request gets this long to finish, such as the close of a killed writer's file.
_CTRL_C_CHECKS = 4  # Few programs repeat a stat after EINTR, so a request that is merely slow gets time to finish.


class InterruptOn(Enum):
    """What ends a request."""

    # A change may still happen, so a caller who lives on must hear its true result. Nor may a mapped page fail to load.
    KILLED = auto()
    CTRL_C = auto()  # Also a SIGINT that the program handles, as Python and git do.
    # At once, for a lock that waits. The kernel then repeats the call or fails it, as SA_RESTART says.
    ANY_SIGNAL = auto()


class Request:
    """A `with` block around one request. It raises EINTR if the request is interrupted."""

    __slots__ = ("_ctrl_c_checks", "_interrupts", "_is_cancelled", "_scope", "id", "until")

    def __init__(self, interrupts: "Interrupts", request: int, until: InterruptOn) -> None:
        self._interrupts, self.id, self.until = interrupts, request, until
        self._ctrl_c_checks = 0
        self._is_cancelled = False
        self._scope = task_scope.current.get()

    def __enter__(self) -> None:
        self._interrupts.requests[self.id] = self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        del self._interrupts.requests[self.id]
        if self._is_cancelled and self._scope.renew(kind, error, trace):
            raise os_error(errno.EINTR)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._scope.cancel()

    def check_signals(self) -> None:
        signals = callers.signals_of(shim.caller_of(self.id))
        if self.until is InterruptOn.CTRL_C and signals.is_ctrl_c:
            self._ctrl_c_checks += 1
        if signals.is_fatal or self._ctrl_c_checks >= _CTRL_C_CHECKS:
            self.cancel()


class LateRequest(Request):
    """One that is entered some time after it was read, so its interrupt may have come already."""

    __slots__ = ()

    def __enter__(self) -> None:
        super().__enter__()
        if shim.is_interrupted(self.id):
            self._interrupts.on_interrupt(self.id)


class Interrupts:
    def __init__(self, nursery: trio.Nursery) -> None:
        self.requests: dict[int, Request] = {}  # Those that are under way.
        self._nursery = nursery

    def on_interrupt(self, request_id: int) -> None:
        if (request := self.requests.get(request_id)) is None:
            return
        if request.until is InterruptOn.ANY_SIGNAL:
            request.cancel()
        else:
            self._nursery.start_soon(self._follow, request)

    async def _follow(self, request: Request) -> None:
        await trio.sleep(_CHECK_SECONDS)
        while self.requests.get(request.id) is request:
            request.check_signals()
            await trio.sleep(_CHECK_SECONDS)
