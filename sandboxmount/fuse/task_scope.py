"""One cancel scope for all the requests that a task answers, since entering one costs as much as a quick answer."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import TracebackType

import trio


class TaskScope:
    """Only the request that the task is answering may cancel it.

    That request must call `renew` at its end, from inside no other cancel scope.
    """

    def __enter__(self) -> None:
        self._scope = trio.CancelScope()
        self._scope.__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        return self._scope.__exit__(kind, error, trace)

    def cancel(self) -> None:
        self._scope.cancel()

    def renew(self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None) -> bool:
        """Leave the scope as a `with` block would, and enter a new one. True if the error was its cancellation."""
        try:
            return self.__exit__(kind, error, trace) and error is not None
        finally:
            self.__enter__()


current = ContextVar[TaskScope]("task scope")


async def run(work: Callable[..., Awaitable[None]], *arguments: object) -> None:
    current.set(scope := TaskScope())
    with scope:
        await work(*arguments)
