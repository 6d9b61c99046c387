"""Daytona, through its async SDK. V2 is asked first, and 0.x about what V2 does not have."""

import asyncio
import contextlib
import importlib.util
import logging
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from daytona import AsyncDaytona, DaytonaConfig
from daytona import v2 as sdk

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import SandboxSummary, State
from sandboxmount.kit.providers.base import Backend, Provider, no_such_sandbox, not_set_up
from sandboxmount.kit.providers.catalog import UUID
from sandboxmount.kit.providers.daytona.backend import DaytonaBackend, summary
from sandboxmount.kit.providers.daytona.errors import SET_CREDENTIALS, is_missing_sandbox, translate
from sandboxmount.kit.providers.daytona.refusals import refuse_other_systems, refuse_self_hosted

if TYPE_CHECKING:
    from sandboxmount.kit.providers.daytona.v0 import V0Account

T = TypeVar("T")
log = logging.getLogger(__name__)

_REPLY_BYTES = 64 << 20  # Bounds listings and events. Reads bring their own limit.
_V0_PACKAGE = "daytona_toolbox_api_client_async"
_INSTALL_V0 = "; for a Daytona 0.x sandbox, install sandboxmount with its extra: pipx install --force '.[daytona-v0]'"
# How V2 might turn down a key that only 0.x knows, and the other way round.
_V2_REFUSALS = (sdk.AuthenticationError, sdk.ForbiddenError, sdk.BadRequestError)
_V0_REFUSALS = (ErrorKind.SANDBOX_NOT_FOUND, ErrorKind.UNAUTHENTICATED, ErrorKind.FAILED)

logging.getLogger("httpx").setLevel(logging.WARNING)  # It logs every request at INFO.


class DaytonaProvider(Provider):
    def __init__(self) -> None:
        self._has_v0 = importlib.util.find_spec(_V0_PACKAGE) is not None
        self._v0: V0Account | None = None
        self._opened = contextlib.AsyncExitStack()

    async def open(self) -> None:
        refuse_self_hosted()  # Making the client would print a warning of the SDK's own.
        # Kit keeps the deadlines. The event socket would only speed up lifecycle waits.
        events = sdk.SandboxEventsConfig(enabled=False)
        self._client = AsyncDaytona(
            DaytonaConfig(request_timeout=0, max_response_bytes=_REPLY_BYTES, shared_hub=False, events=events)
        )
        self._opened.push_async_callback(self._client.close)
        try:
            _ = self._client.v2  # Reads the environment; sends nothing.
        except sdk.AuthenticationError as error:
            raise not_set_up(ErrorKind.UNAUTHENTICATED, f"no Daytona credentials: {SET_CREDENTIALS}") from error
        except sdk.BadRequestError as error:
            raise SandboxError(ErrorKind.UNAUTHENTICATED, error.message) from error

    async def close(self) -> None:
        if self._v0:
            await self._v0.close()
        await self._opened.aclose()

    async def get(self, sandbox_id: str) -> Backend:
        try:
            sandbox = await self._client.v2.get(sandbox_id)
        except (sdk.NotFoundError, *_V2_REFUSALS) as error:
            may_be_v0 = re.fullmatch(UUID, sandbox_id, re.IGNORECASE) is not None
            # If V2 took the credentials and has no such sandbox, a refusal by 0.x leaves the question open.
            passed_over = (ErrorKind.SANDBOX_NOT_FOUND,) if is_missing_sandbox(error) else _V0_REFUSALS
            if may_be_v0 and (backend := await self._ask_v0(lambda v0: v0.get(sandbox_id), passed_over)):
                return backend
            if not is_missing_sandbox(error):
                raise
            raise no_such_sandbox(sandbox_id, _INSTALL_V0 if may_be_v0 and not self._has_v0 else "") from error
        if summary(sandbox).state is State.GONE:
            raise no_such_sandbox(sandbox_id, f" any more: {_fate(sandbox)}")
        refuse_other_systems(sandbox.id, sandbox.raw_sandbox_class)
        return DaytonaBackend(self._client.v2, sandbox)

    async def list_all(self) -> list[SandboxSummary]:
        try:
            found = await self._list_v2()
        except _V2_REFUSALS:
            if only_v0 := await self._ask_v0(lambda v0: v0.list_all()):
                return only_v0
            raise
        try:
            in_v0 = await self._ask_v0(lambda v0: v0.list_all()) or []
        except SandboxError as error:
            log.warning("Daytona 0.x did not answer, so its sandboxes are left out: %s", error.message)
            return found
        ids = {each.id for each in found}
        return found + [each for each in in_v0 if each.id not in ids]

    async def find(self, name: str) -> list[SandboxSummary]:
        # The SDK's `find_by_name` searches a label that not every sandbox has, so even a match could hide a namesake.
        try:
            found = [each for each in await self._list_v2() if each.name == name]
        except _V2_REFUSALS:
            if only_v0 := await self._ask_v0(lambda v0: v0.find(name)):
                return only_v0
            raise
        if any(each.state is not State.GONE for each in found):
            return found
        return found + (await self._ask_v0(lambda v0: v0.find(name)) or [])

    def translate(self, error: Exception) -> SandboxError:
        return translate(error)

    async def _list_v2(self) -> list[SandboxSummary]:
        return [summary(sandbox) async for sandbox in self._client.v2.iter(limit=200)]

    async def _ask_v0(
        self, ask: Callable[["V0Account"], Awaitable[T]], passed_over: tuple[ErrorKind, ...] = _V0_REFUSALS
    ) -> T | None:
        """None if 0.x has nothing for us. An outage raises, since then we cannot know."""
        if not self._has_v0:
            return None
        module = await asyncio.to_thread(importlib.import_module, f"{__name__}.v0")  # This takes seconds.
        try:
            self._v0 = self._v0 or module.V0Account(self._client)
            return await ask(self._v0)
        except SandboxError as error:
            if error.kind not in passed_over:
                raise
            return None


def _fate(sandbox: sdk.AsyncSandbox) -> str:
    if sandbox.state in ("destroying", "destroyed"):
        return "it was deleted"
    reason = sandbox.error or ("its spot machine was taken back" if sandbox.spot_evicted_at else sandbox.raw_state)
    return f"it has ended ({reason}), and was not persistent"
