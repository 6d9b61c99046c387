"""For `--offline`: a connection that gives up quickly, and a remote that exists before it has connected."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import cast

import trio

from sandboxmount.kit import SandboxError
from sandboxmount.remote.connection import Connection, ConnectionState
from sandboxmount.remote.errors import BadReply, NoAnswer
from sandboxmount.remote.handle import SandboxHandle
from sandboxmount.remote.patience import Patience, Wait
from sandboxmount.remote.remote import Remote
from sandboxmount.remote.stager import Stager
from sandboxmount.remote.transport import Profile, SandboxFacts, Transport

log = logging.getLogger(__name__)

Greet = Callable[[], Awaitable[tuple[Transport, Stager | None]]]

_PATIENCE_BESIDE_A_TRANSFER = 6.0
_CONGESTED_RATE = 256 << 10  # Bytes a second.
_LARGE_TRANSFER = 256 << 10
_RETRY_SECONDS = 0.25


class SandboxChanged(BadReply):
    """The sandbox no longer fits the facts that the mount started with."""


class OfflineConnection(Connection):
    """It is DOWN after a short silence, two seconds on a fast link, and UP again only when the sandbox itself answers.

    Going DOWN leaves uploads to their own deadlines, so that a link which is merely congested still delivers.
    """

    works_offline = True

    def __init__(
        self, sandbox: SandboxHandle, *, timeout: float, idle: float, start: bool, patience: Patience | None = None
    ) -> None:
        super().__init__(sandbox, timeout=timeout, idle=idle, start=start, patience=patience)
        self._is_starting = False
        self._waits: set[trio.CancelScope] = set()
        self._has_warned = False

    @property
    def is_offline(self) -> bool:
        return self.state is not ConnectionState.UP and not self._is_probe_overdue

    def start_offline(self, state: ConnectionState) -> None:
        self._enter(state)

    @contextmanager
    def starting(self) -> Iterator[None]:
        self._is_starting = True
        try:
            yield
        finally:
            self._is_starting = False
            self._changed.notify()

    @contextmanager
    def unless_offline(self) -> Iterator[None]:
        with trio.CancelScope() as scope:
            if self.is_offline:
                scope.cancel()
            self._waits.add(scope)
            try:
                yield
            finally:
                self._waits.remove(scope)
        if scope.cancelled_caught:
            raise self.error()

    @property
    def _is_probe_overdue(self) -> bool:
        return self._probing is None and super()._is_probe_overdue

    async def _probe_for_caller(self) -> None:
        with trio.move_on_after(self.patience.seconds(Wait.QUIET) + self.patience.seconds(Wait.LINK)):
            await self.wait_up()

    async def _check_silence(self) -> None:
        def silent_since() -> float:
            return max(self._heard_at, self._busy_since, self._rate_limited_until)

        await self.until(lambda: not self._is_starting or self.state is not ConnectionState.UP)
        since = silent_since()
        if self._calls and self._rate_limited_until < trio.current_time():
            self._prober.measure_if_in_doubt()
        while (now := trio.current_time()) < (end := since + self.patience.seconds(Wait.QUIET)):
            with trio.move_on_at(min(end, now + Wait.QUIET.seconds)):  # A new measure may shorten the wait.
                await self.until(lambda: self.state is not ConnectionState.UP)
                return
        if self.state is ConnectionState.UP and self._calls and since == silent_since():
            is_answering = await self._link_works() and await self._sandbox_answers(self._seconds(Wait.PING))
            if self.state is ConnectionState.UP and not is_answering and since == silent_since():
                self._enter(ConnectionState.DOWN)

    def _seconds(self, wait: Wait) -> float:
        """A question may be queued behind every byte that is on its way, since ssh and HTTP/2 share a connection."""
        seconds, size = self.patience.seconds(wait), sum(call.size for call in self._calls.values())
        if size <= _LARGE_TRANSFER:
            return seconds
        return max(seconds, _PATIENCE_BESIDE_A_TRANSFER, min(size / _CONGESTED_RATE, self.timeout))

    async def _link_works(self) -> bool:
        with trio.move_on_after(self._seconds(Wait.LINK)):
            while not await self._probe():  # noqa: ASYNC110
                await trio.sleep(_RETRY_SECONDS)
            return self.state is ConnectionState.UP
        return False

    async def _may_come_up(self) -> bool:
        if self.state is ConnectionState.UP or await self._sandbox_answers(max(self.timeout, Wait.PING.seconds)):
            return True
        self._enter(ConnectionState.DOWN)
        return False

    async def _sandbox_answers(self, seconds: float) -> bool:
        """The provider has just said that it is running, so asking wakes nothing."""
        with trio.move_on_after(seconds):
            try:
                await self.ping()
            except SandboxChanged as error:
                log.log(logging.DEBUG if self._has_warned else logging.WARNING, "%s", error)
                self._refusal, self._has_warned = str(error), True
                return False
            except (SandboxError, BadReply, NoAnswer) as error:
                log.debug("the sandbox itself does not answer: %s", error)
                if self.state is not ConnectionState.UP:
                    return False
                # The calls under way are being tried again, and may yet be answered.
                await trio.sleep(self.patience.seconds(Wait.LINK))
                return False
            except OSError:
                pass
            self.heard()
            return True
        return False

    def _cancel_calls(self) -> None:
        is_down = self.state is ConnectionState.DOWN
        reads = (scope for scope, call in self._calls.items() if not (is_down and call.is_upload))
        for scope in (*reads, *self._waits):
            scope.cancel()


class LateRemote(Remote):
    """It goes by stored facts until the sandbox first answers. No call goes out before then, since it is not UP."""

    def __init__(self, facts: SandboxFacts, greet: Greet, connection: OfflineConnection, root_as_given: bytes) -> None:
        """`greet` is one attempt at connecting."""
        super().__init__(cast(Transport, _NoTransport(facts)), connection, None, root_as_given)
        self.facts = facts
        self._greet = greet

    async def _ping(self) -> None:
        await (self._connect() if isinstance(self._transport, _NoTransport) else super()._ping())

    async def _connect(self) -> None:
        advice = "unmount with --keep, and mount it again"
        try:
            transport, stager = await self._greet()
        except OSError as error:
            raise SandboxChanged(f"the mounted directory cannot be opened ({error.strerror}): {advice}") from error
        if transport.profile.facts != self.facts:
            raise SandboxChanged(f"the sandbox's user, tools or path have changed since the last mount: {advice}")
        self._transport, self._stager, self.profile = transport, stager, transport.profile


class _NoTransport:
    holders = None

    def __init__(self, facts: SandboxFacts) -> None:
        self.profile = Profile(facts.name, facts.root, facts.user, None, inline_limit=0, batch_size=1, lanes=1)
        self._skew_ns = facts.skew_ns

    def time_ns(self) -> int:
        return self.translate_ns(time.time_ns())

    def translate_ns(self, local_ns: int) -> int:
        """The clocks are taken to differ as they did at the last mount."""
        return local_ns + self._skew_ns
