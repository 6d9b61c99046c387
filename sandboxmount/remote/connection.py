"""Deadlines, retries, and whether the sandbox can be reached."""

import errno
import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple, NoReturn, TypeVar

import trio

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, SandboxError
from sandboxmount.remote.concurrency import Signal, background, backoff
from sandboxmount.remote.errors import BadReply, NoAnswer
from sandboxmount.remote.handle import SandboxHandle
from sandboxmount.remote.patience import Patience, Wait
from sandboxmount.remote.prober import Prober

T = TypeVar("T")
log = logging.getLogger(__name__)

_SLOWEST_RATE = 64 << 10  # Bytes a second. Sets how much longer than the timeout a transfer may take.
_WATCHED_IDLE = 15 * 60.0
_LONGEST_PROBE_PAUSE = 3.0
_REFUSED_PROBE_PAUSE = 15.0  # Servers ban a client that keeps sending credentials that they refuse.
_START_TIMEOUT = 180.0
_LONGEST_RATE_LIMIT = 60.0
_RUNNING_TRUSTED_FOR = 5.0  # After this long, a sandbox may have been stopped without our noticing.
_UNEXPLAINED_TRIES = 3  # For an error that is neither an outage nor the filesystem's answer.
_OUTAGE_KINDS = frozenset(
    {ErrorKind.TIMEOUT, ErrorKind.UNREACHABLE, ErrorKind.SANDBOX_STOPPED, ErrorKind.SANDBOX_NOT_FOUND}
)


class ConnectionState(StrEnum):
    UP = "up"
    DOWN = "down"
    STOPPED = "stopped"
    GONE = "gone"


_REASONS = {
    ConnectionState.DOWN: "the sandbox cannot be reached",
    ConnectionState.STOPPED: "the sandbox is stopped",
    ConnectionState.GONE: "the sandbox has been deleted",
}


class _Call(NamedTuple):
    size: int
    is_upload: bool


class Connection:
    """The only place where calls to the sandbox are retried.

    Calls go out only while `state` is UP. Leaving that state cancels those under way, and later ones fail at once.
    Only a probe of the provider's control plane brings it back, or says that the sandbox is stopped or gone.
    """

    works_offline = False  # See `OfflineConnection`.

    def __init__(
        self, sandbox: SandboxHandle, *, timeout: float, idle: float, start: bool, patience: Patience | None = None
    ) -> None:
        self.timeout = timeout
        self.patience = patience or Patience(timeout)
        self.state = ConnectionState.UP
        self.down_since: datetime | None = None
        self.ping: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint  # One attempt at a small call.
        self._sandbox = sandbox
        self._prober = Prober(sandbox, self.patience)
        self._reported: kit.State | None = None  # What the provider said to the last probe.
        self._refusal: str | None = None  # Why the credentials were refused, until the sandbox answers again.
        self._idle = idle or math.inf
        self._watchers = 0
        self._may_start = start
        self._changed = Signal()
        self._calls: dict[trio.CancelScope, _Call] = {}
        self._waiting_for_up = 0
        self._probing: trio.Event | None = None
        self._probe_was_answered = False
        self._has_failed_since_heard = False
        self._used_at = self._probed_at = trio.current_time()
        self._heard_at = self._running_at = self._busy_since = self._rate_limited_until = -math.inf

    @property
    def sleeps_at(self) -> float:
        return self._used_at + (max(self._idle, _WATCHED_IDLE) if self._watchers else self._idle)

    @property
    def is_asleep(self) -> bool:
        return trio.current_time() >= self.sleeps_at

    @property
    def is_offline(self) -> bool:
        """Whether to go by what was last seen, without trying the sandbox."""
        return False

    @property
    def is_reconnecting(self) -> bool:
        """Whether the link has failed a call that is still being retried."""
        return self.state is ConnectionState.UP and self._has_failed_since_heard and bool(self._calls)

    @property
    def reason(self) -> str | None:
        """Why the state is not UP."""
        return self._refusal if self._refusal and self.state is ConnectionState.DOWN else _REASONS.get(self.state)

    def note_use(self) -> None:
        """Record that someone is using the mount, which keeps it awake for another `idle` seconds."""
        now = trio.current_time()
        if now >= self.sleeps_at:
            self.suspect_stopped()
            self._changed.notify()
        self._used_at = now

    @contextmanager
    def waiting_for_changes(self) -> Iterator[None]:
        """A local program waits for changes during the block, so the mount is slower to sleep."""
        self.note_use()
        self._watchers += 1
        try:
            yield
        finally:
            self._watchers -= 1

    def unless_offline(self) -> AbstractContextManager[None]:
        """If the mount is offline or goes offline, the block's wait is cancelled, and it raises NoAnswer."""
        return nullcontext()

    def starting(self) -> AbstractContextManager[None]:
        """During the block there is nothing to go on from without the sandbox, so each call has its whole time."""
        return nullcontext()

    def heard(self) -> None:
        """Record that the sandbox has just answered, so that a slow call is not taken for an outage."""
        self._heard_at = self._running_at = trio.current_time()
        self._has_failed_since_heard = False

    def suspect_stopped(self) -> None:
        """Make the next call check that the sandbox is running, if a request could otherwise wake it."""
        self._running_at = -math.inf

    def allowance(self, size: int) -> float:
        """Seconds for a call that moves `size` bytes."""
        return self.timeout + size / _SLOWEST_RATE

    def error(self) -> NoAnswer:
        return NoAnswer(errno.EHOSTDOWN, self.reason or _REASONS[ConnectionState.DOWN])

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition on `state`."""
        await self._changed.until(condition)

    async def wait_up(self) -> None:
        """Wait until the state is UP. Probes continue meanwhile, even if nobody uses the mount."""
        self._waiting_for_up += 1
        self._changed.notify()
        try:
            await self.until(lambda: self.state is ConnectionState.UP)
        finally:
            self._waiting_for_up -= 1

    async def wait_for_link(self, deadline: float | None = None) -> None:
        """Probe at once, and go on until the state is UP or the provider has said why it cannot be.

        Raises NoAnswer if neither has happened within `timeout`, or by the deadline.
        """
        pauses = backoff(0.25, _LONGEST_PROBE_PAUSE)
        with trio.move_on_at(trio.current_time() + self.timeout if deadline is None else deadline):
            while self.state in (ConnectionState.DOWN, ConnectionState.STOPPED):
                await trio.sleep_until(self._rate_limited_until)
                self._prober.ask()  # A probe that is under way may be waiting for a question that was lost.
                await self._probe()
                if self._refusal or self._reported in (kit.State.STOPPED, kit.State.GONE):
                    return
                with trio.move_on_after(next(pauses)):
                    await self.wait_up()
            return
        raise self.error()

    async def despite_outage(self, act: Callable[[], Awaitable[T]]) -> T:
        """Repeat `act` if it fails for want of a link that returns within `timeout` of falling silent, or of now."""
        began, deadline = trio.current_time(), None
        while True:
            try:
                return await act()
            except NoAnswer as error:
                deadline = deadline or max(began, self._heard_at) + self.timeout
                if error.errno != errno.EHOSTDOWN or trio.current_time() >= deadline:
                    raise
            await self.wait_for_link(deadline)
            if self.state is not ConnectionState.UP:
                raise self.error()

    async def call(
        self,
        attempt: Callable[[], Awaitable[T]],
        size: int = 0,
        *,
        is_upload: bool = False,
        retry_until: Callable[[], float] = lambda: -math.inf,
    ) -> T:
        """Repeat `attempt` until the sandbox answers or time is up. It moves about `size` bytes.

        Unexplained errors give EIO after three tries, or at the time that `retry_until` returns if that is later.
        """
        started = trio.current_time()
        with trio.move_on_at(started + self.allowance(size)) as scope:
            await self._require_up()
            if not self._calls:
                self._busy_since = trio.current_time()
                self._changed.notify()
            self._calls[scope] = _Call(size, is_upload)
            try:
                return await self._repeat(attempt, retry_until)
            finally:
                del self._calls[scope]
        if self.state is not ConnectionState.UP:
            raise self.error()
        # One slow call among others that succeed is no outage, and nor is waiting out a rate limit.
        if max(self._heard_at, self._rate_limited_until) <= started:
            self._enter(ConnectionState.DOWN)
        raise NoAnswer(errno.ETIMEDOUT, f"the sandbox did not answer within {self.timeout:g} s")

    async def run(self) -> NoReturn:
        """Notice silence during long transfers, and the end of an outage."""
        async with background() as nursery:
            nursery.start_soon(self._prober.run)
            while True:
                await self.until(
                    lambda: self.state is not ConnectionState.GONE and (self._calls or self.state != ConnectionState.UP)
                )
                if self.state is ConnectionState.UP:
                    await self._check_silence()
                else:
                    await self._probe_until_up()

    @property
    def _is_probe_overdue(self) -> bool:
        longest_between_probes = self.patience.seconds(Wait.PROBE) + _LONGEST_PROBE_PAUSE
        is_stale = trio.current_time() - self._probed_at > 2 * longest_between_probes
        return is_stale and self.state in (ConnectionState.DOWN, ConnectionState.STOPPED)

    async def _require_up(self) -> None:
        if self._is_probe_overdue:
            await self._probe_for_caller()
        if self.state is not ConnectionState.UP:
            raise self.error()

    async def _probe_for_caller(self) -> None:
        await self._probe()

    async def wait_until_safe_to_send(self) -> None:
        """Wait out a rate limit, and send nothing that might restart a stopped sandbox: only the user may do that."""
        pauses = backoff(0.25, _LONGEST_PROBE_PAUSE)
        while True:
            now = trio.current_time()
            if now < self._rate_limited_until:
                await trio.sleep_until(self._rate_limited_until)
            elif (
                self._may_start
                or not self._sandbox.traits.wakes_on_request
                or now - self._running_at < _RUNNING_TRUSTED_FOR
            ):
                return
            else:
                await self._probe()
                if trio.current_time() - self._running_at >= _RUNNING_TRUSTED_FOR:
                    await trio.sleep(next(pauses))

    async def _repeat(self, attempt: Callable[[], Awaitable[T]], retry_until: Callable[[], float]) -> T:
        pauses = backoff(0.05, 2.0)
        unexplained = 0
        while True:
            await self.wait_until_safe_to_send()
            try:
                result = await attempt()
            except OSError:
                self.heard()
                raise
            except (SandboxError, BadReply) as error:
                log.debug("a call failed: %s", error)
                kind = error.kind if isinstance(error, SandboxError) else ErrorKind.FAILED
                pause = next(pauses)
                if isinstance(error, SandboxError) and kind in (ErrorKind.RATE_LIMITED, ErrorKind.UNAUTHENTICATED):
                    self._note_refusal(error, pause)
                elif kind in _OUTAGE_KINDS:
                    self._has_failed_since_heard = True
                    self.suspect_stopped()
                    await self._probe()
                else:
                    unexplained += 1
                    if unexplained % _UNEXPLAINED_TRIES == 0:
                        await self._probe()
                    # The margin leaves the last try time to be answered, or the call would look like an outage.
                    margin = self.patience.seconds(Wait.LAST_TRY)
                    if unexplained >= _UNEXPLAINED_TRIES and trio.current_time() + pause + margin >= retry_until():
                        raise NoAnswer(errno.EIO, str(error)) from error
                await trio.sleep(pause)
            else:
                self.heard()
                return result

    def _note_refusal(self, error: SandboxError, pause: float = 0) -> None:
        if error.kind is ErrorKind.RATE_LIMITED:
            hold = min(max(error.retry_after or 0, pause), _LONGEST_RATE_LIMIT)
            self._rate_limited_until = max(self._rate_limited_until, trio.current_time() + hold)
        elif error.kind is ErrorKind.UNAUTHENTICATED:
            if self.state is ConnectionState.DOWN and not self._refusal:
                log.warning("%s", error.message)
            self._refusal = error.message
            self._enter(ConnectionState.DOWN)

    @property
    def _silent_since(self) -> float:
        return max(self._heard_at, self._busy_since, self._probed_at, self._rate_limited_until)

    async def _check_silence(self) -> None:
        silent_since = self._silent_since
        with trio.move_on_at(silent_since + self.timeout):
            await self.until(lambda: self.state is not ConnectionState.UP)
            return
        unchanged = silent_since == self._silent_since
        if self._calls and unchanged and not await self._probe() and self._heard_at <= silent_since:
            self._enter(ConnectionState.DOWN)

    async def _probe_until_up(self) -> None:
        pauses = backoff(0.25, _LONGEST_PROBE_PAUSE)
        while self.state in (ConnectionState.DOWN, ConnectionState.STOPPED):
            await trio.sleep(next(pauses))
            await trio.sleep_until(self._rate_limited_until)
            await self.until(lambda: self._waiting_for_up or not self.is_asleep)
            if not await self._probe() and self._refusal:
                with trio.move_on_after(_REFUSED_PROBE_PAUSE - _LONGEST_PROBE_PAUSE):
                    await self.until(lambda: self.state is ConnectionState.UP)

    async def _probe(self) -> bool:
        """Set the state from what the control plane says. Returns False if it does not answer."""
        if self._probing is not None:
            before = self._probed_at
            await self._probing.wait()
            return self._probed_at != before and self._probe_was_answered
        self._probing = trio.Event()
        try:
            self._probe_was_answered = await self._ask_state()
            self._probed_at = trio.current_time()
            return self._probe_was_answered
        finally:
            self._probing.set()
            self._probing = None

    async def _ask_state(self) -> bool:
        try:
            state = await self._prober.state()
            if state is kit.State.STOPPED and self._may_start:
                log.info("starting the sandbox")
                await self._sandbox.start(timeout=_START_TIMEOUT)
                state = kit.State.RUNNING
        except SandboxError as error:
            log.debug("a probe failed: %s", error)
            self._note_refusal(error)
            self._reported = None
            return False
        self._refusal, self._reported = None, state
        match state:
            case kit.State.RUNNING:
                self._running_at = trio.current_time()
                if not await self._may_come_up():
                    return False
                self._enter(ConnectionState.UP)
            case kit.State.STOPPED:
                self._enter(ConnectionState.STOPPED)
            case kit.State.GONE:
                self._enter(ConnectionState.GONE)
        return True

    async def _may_come_up(self) -> bool:
        """The provider says that the sandbox is running."""
        return True

    def _enter(self, state: ConnectionState) -> None:
        if self.state in (state, ConnectionState.GONE):
            return
        self.state = state
        if state is ConnectionState.UP:
            log.info("the sandbox answers again")
            self.down_since = None
            self.heard()
        else:
            log.warning("%s", self.reason)
            self.down_since = self.down_since or datetime.now(UTC)
            self._probed_at = trio.current_time()
            self._cancel_calls()
        self._changed.notify()

    def _cancel_calls(self) -> None:
        for scope in self._calls:
            scope.cancel()
