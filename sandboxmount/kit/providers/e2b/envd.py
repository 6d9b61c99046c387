"""Reaches the server in one sandbox, and keeps what the control plane last said of that sandbox.

If a sandbox was made to resume by itself, any request to envd undoes a pause. So none is sent to such a sandbox
unless it was seen running a moment ago, and nothing has failed since.
"""

import contextlib
import functools
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from e2b import AsyncSandbox
from e2b.api.client.models import SandboxDetail
from e2b.connection_config import ConnectionConfig
from e2b.envd.client_async import create_rpc_client
from e2b.envd.process.process_connect import ProcessClient
from e2b.envd.versions import ENVD_ENVD_CLOSE
from packaging.version import Version

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import State
from sandboxmount.kit.providers.base import no_such_sandbox, unsupported
from sandboxmount.kit.providers.e2b.account import STATES, Account
from sandboxmount.kit.providers.e2b.errors import envd_errors, was_answered
from sandboxmount.kit.providers.tasks import in_background

T = TypeVar("T")

_RUNNING_TRUSTED_FOR = 2.0  # Less than the time between any of our heartbeats.
_DESCRIPTION_SECONDS = 60  # Its owner may move a sandbox's end at any time.
_LARGEST_MESSAGE = 4 << 20  # Output comes in pieces of 32 KiB.


class Envd:
    def __init__(self, account: Account, detail: SandboxDetail) -> None:
        self._account = account
        self._doubted_at = self._running_at = self._describe_again_at = -math.inf
        self._take(detail, time.monotonic())

    @property
    def wakes_on_request(self) -> bool:
        return bool(self.detail.lifecycle and self.detail.lifecycle.auto_resume)

    def new_native(self) -> AsyncSandbox:
        """What `AsyncSandbox.connect` would return, without its request."""
        return AsyncSandbox(
            sandbox_id=self.detail.sandbox_id,
            sandbox_domain=self.detail.domain or None,
            envd_version=Version(self.detail.envd_version),
            envd_access_token=self.detail.envd_access_token or None,
            traffic_access_token=None,
            connection_config=self._config,
        )

    async def state(self) -> State:
        asked_at = time.monotonic()
        try:
            detail = await self._account.describe(self.detail.sandbox_id)
        except SandboxError as error:
            if error.kind is not ErrorKind.SANDBOX_NOT_FOUND:
                raise
            return State.GONE
        if asked_at >= self._described_at:  # A late answer must not hide a pause that a newer one has shown.
            self._take(detail, asked_at)
        return STATES[self.detail.state]

    def doubt(self) -> None:
        """The sandbox may have been paused just now."""
        self._doubted_at = time.monotonic()

    async def call(self, request: Callable[[ProcessClient], Awaitable[T]], *, is_about_input: bool = False) -> T:
        await self._before_sending()
        sent_at = time.monotonic()
        try:
            with envd_errors(is_about_input=is_about_input):
                reply = await request(self._client)
        except SandboxError as error:
            self.doubt()
            # The proxy answers alike for a sandbox that is paused and one that is gone.
            if error.kind is ErrorKind.UNREACHABLE and was_answered(error.__cause__):
                state = State.RUNNING
                with contextlib.suppress(SandboxError):
                    state = await self.state()
                self._require_running(state, error.__cause__)
            raise
        self._running_at = max(self._running_at, sent_at)
        return reply

    async def _before_sending(self) -> None:
        now = time.monotonic()
        is_trusted = self._running_at > max(self._doubted_at, now - _RUNNING_TRUSTED_FOR)
        # A paused sandbox's description may also lack its token.
        if STATES[self.detail.state] is not State.RUNNING or (self.wakes_on_request and not is_trusted):
            self._require_running(await self.state())
        elif now > self._describe_again_at:
            self._describe_again_at = now + _DESCRIPTION_SECONDS
            in_background(self.state())
        if Version(self.detail.envd_version) < ENVD_ENVD_CLOSE:
            raise unsupported(f"run our commands, since its envd is older than {ENVD_ENVD_CLOSE}: rebuild its template")

    def _require_running(self, state: State, cause: BaseException | None = None) -> None:
        if state is State.GONE:
            raise no_such_sandbox(self.detail.sandbox_id, " any more") from cause
        if state is State.STOPPED:
            raise SandboxError(ErrorKind.SANDBOX_STOPPED, "the sandbox is paused") from cause

    def _take(self, detail: SandboxDetail, asked_at: float) -> None:
        self.detail: SandboxDetail = detail
        self._described_at: float = asked_at
        self._describe_again_at = asked_at + _DESCRIPTION_SECONDS
        if STATES[detail.state] is State.RUNNING:
            self._running_at = max(self._running_at, asked_at)
        headers = {"E2b-Sandbox-Id": detail.sandbox_id, "E2b-Sandbox-Port": str(ConnectionConfig.envd_port)}
        if detail.envd_access_token:
            headers["X-Access-Token"] = detail.envd_access_token
        self._config = self._account.config(headers)
        bounded = functools.partial(ProcessClient, read_max_bytes=_LARGEST_MESSAGE)
        self._client = create_rpc_client(bounded, self._account.envd_url(detail), self._config)
