"""How long each wait for the sandbox lasts, given how slow the link has been measured to be."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum

import trio

_MEASURE_LASTS = 60.0


class Wait(Enum):
    """The seconds that each takes on a fast link, and the multiple of the latency that it takes on a slow one."""

    QUIET = 0.7, 2  # With no answer to a call, before `--offline` asks the provider whether the link works.
    LINK = 1.5, 4  # For the answer to that. It may need a new connection.
    PROBE = 5.0, 8  # For any other answer from the provider. It may need a new login.
    PING = 8.0, 8  # For the sandbox itself, which may have to start a process.
    START = 4.0, 16  # For each step of a start that could go on from the cache instead.
    LAST_TRY = 2.0, 4  # For the answer to a call's last attempt.
    FIRST_REQUEST = 0.0, 8  # A new script's, for a request that may need a new connection.
    TIDY = 3.0, 4  # For emptying the staging directory at the end of a mount.
    WATCH_START = 1.0, 4  # For a watch that does not say when it has begun.

    def __init__(self, seconds: float, latencies: int) -> None:
        self.seconds = seconds
        self.latencies = latencies


class Patience:
    """`latency` is how long the provider last took to tell the sandbox's state. Over ssh, that includes a login shell.

    Calls are no measure of it, since their time depends on their work and on whether a script is running.
    """

    def __init__(self, timeout: float, latency: float = 0.0) -> None:
        self.latency = latency
        self.longest = timeout
        self._measured_at = self._doubted_from = -math.inf

    @property
    def is_in_doubt(self) -> bool:
        """Whether to measure again, because a link that is fast by now would have its next outage noticed late."""
        return trio.current_time() >= self._doubted_from and self.seconds(Wait.START) > Wait.START.seconds

    def seconds(self, wait: Wait) -> float:
        return max(wait.seconds, min(wait.latencies * self.latency, self.longest))

    def note_answer(self, asked_at: float) -> None:
        now = trio.current_time()
        # An outage holds answers up too, so a measure stands only if it bears out one that was complete by then.
        is_confirmed = asked_at >= self._measured_at and now - asked_at <= 2 * self.latency
        self._doubted_from = now + (_MEASURE_LASTS if is_confirmed else 0)
        self.latency, self._measured_at = now - asked_at, now

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Around one question for the sandbox's state."""
        asked_at = trio.current_time()
        yield
        self.note_answer(asked_at)
