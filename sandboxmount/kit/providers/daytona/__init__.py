"""Daytona V2, through its async SDK."""

import contextlib
import logging
import posixpath
import re
import uuid
from collections.abc import Awaitable, Sequence

from daytona import AsyncDaytona, DaytonaConfig
from daytona import v2 as sdk

from sandboxmount.kit._checks import invalid
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import EventKind, SandboxSummary, State, Traits
from sandboxmount.kit.providers.base import Backend, RemoteProcess, WatchSink, no_such_sandbox
from sandboxmount.kit.providers.daytona.errors import SET_CREDENTIALS, is_missing_sandbox, translate
from sandboxmount.kit.providers.daytona.files import DaytonaFiles
from sandboxmount.kit.providers.daytona.process import start_process

_RETAINED_OUTPUT_BYTES = 8 << 20
_REPLY_BYTES = 64 << 20  # Bounds listings and events. Reads bring their own limit.
_NO_DEADLINE = 1e7  # For `volumes.pull`, to which 0 means "do not wait".
_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_STATES = {
    "started": State.RUNNING,
    **dict.fromkeys(("pausing", "paused", "stopping", "stopped", "error"), State.STOPPED),
    **dict.fromkeys(("destroying", "destroyed"), State.GONE),
}
_EVENT_KINDS = {"create": EventKind.CREATED, "remove": EventKind.REMOVED, "rename": EventKind.RENAMED}

logging.getLogger("httpx").setLevel(logging.WARNING)  # It logs every request at INFO.


def _state_of(sandbox: sdk.AsyncSandbox) -> State:
    return _STATES.get(sandbox.state or "", State.STARTING)


def _summary(sandbox: sdk.AsyncSandbox) -> SandboxSummary:
    return SandboxSummary(sandbox.id, sandbox.name, _state_of(sandbox))


def _traits(sandbox: sdk.AsyncSandbox) -> Traits:
    policy = sandbox.lifecycle_policy
    # With no action named, the deadline deletes an ordinary sandbox and pauses a persistent one.
    deletes = policy is not None and (policy.on_timeout == "delete" or not (policy.on_timeout or sandbox.persistent))
    return Traits(
        output_limit=_RETAINED_OUTPUT_BYTES,
        watch_confirms_start=True,
        wakes_on_request=policy is not None and policy.wake_on_request,
        deletes_at=policy.timeout_at if policy and deletes else None,
    )


class DaytonaBackend(Backend):
    native: sdk.AsyncSandbox

    def __init__(self, sandbox: sdk.AsyncSandbox) -> None:
        self.native = sandbox
        self.id = sandbox.id
        self.files = DaytonaFiles(sandbox)
        self.traits = _traits(sandbox)

    async def state(self) -> State:
        try:
            await self.native.refresh_data()
        except sdk.NotFoundError as error:
            if is_missing_sandbox(error):
                return State.GONE
            raise
        self.traits = _traits(self.native)
        return _state_of(self.native)

    async def start(self) -> None:
        state = await self.state()
        if state is State.GONE:
            raise no_such_sandbox(self.id)
        if state is not State.RUNNING:
            paused = self.native.state in ("pausing", "paused")
            await self._transition(self.native.resume(timeout=0) if paused else self.native.start(timeout=0))

    async def stop(self) -> None:
        await self._transition(self.native.stop(timeout=0))

    async def delete(self) -> None:
        await self._transition(self.native.delete(timeout=0))

    async def _transition(self, request: Awaitable[None]) -> None:
        try:
            await request
        except sdk.ConflictError as error:
            raise SandboxError(ErrorKind.FAILED, error.message) from error
        self.traits = _traits(self.native)

    async def start_process(self, argv: list[str], cwd: str | None, *, stdin: bool) -> RemoteProcess:
        return await start_process(self.native, argv, cwd, stdin=stdin)

    async def watch(self, path: str, recursive: bool, sink: WatchSink) -> None:
        def changed(event: sdk.FilesystemEvent) -> None:
            name = event.name.lstrip("/")
            where = path if name in ("", ".") else posixpath.join(path, name)
            sink.changed(_EVENT_KINDS.get(event.type, EventKind.MODIFIED), where)

        handle = await self.native.fs.watch_dir(path, changed, recursive=recursive, on_overflow=sink.lost)
        try:
            sink.started()
            if error := await handle.wait_for_exit():
                raise error
        finally:
            with contextlib.suppress(Exception):
                await handle.stop()

    async def download_url(self, path: str, expires_in: int) -> str:
        return await self.native.fs.presigned_download_url(path, expires_in_seconds=expires_in)

    async def refresh_volumes(self, volume_ids: Sequence[str]) -> None:
        if not volume_ids:
            raise invalid("volume_ids", "must be given: Daytona does not say which volumes a sandbox has")
        for volume_id in volume_ids:
            result = await self.native.volumes.pull(volume_id, request_id=uuid.uuid4().hex, timeout=_NO_DEADLINE)
            if result.status not in ("pulled", "unchanged"):
                raise SandboxError(ErrorKind.FAILED, f"refreshing {volume_id} ended as {result.raw_status}")


class DaytonaProvider:
    def __init__(self) -> None:
        # Kit keeps the deadlines. The event socket would only speed up lifecycle waits.
        events = sdk.SandboxEventsConfig(enabled=False)
        self._client = AsyncDaytona(
            DaytonaConfig(request_timeout=0, max_response_bytes=_REPLY_BYTES, shared_hub=False, events=events)
        )

    async def open(self) -> None:
        try:
            _ = self._client.v2  # Reads the environment; sends nothing.
        except sdk.AuthenticationError as error:
            raise SandboxError(ErrorKind.UNAUTHENTICATED, f"no Daytona credentials: {SET_CREDENTIALS}") from error
        except sdk.BadRequestError as error:
            raise SandboxError(ErrorKind.UNAUTHENTICATED, error.message) from error

    async def close(self) -> None:
        await self._client.close()

    async def get(self, sandbox_id: str) -> Backend:
        try:
            sandbox = await self._client.v2.get(sandbox_id)
        except sdk.NotFoundError as error:
            if not is_missing_sandbox(error):
                raise
            old = "; this looks like a Daytona 0.x id, and Daytona 0.x sandboxes are not supported"
            raise no_such_sandbox(sandbox_id, old if _UUID.fullmatch(sandbox_id) else "") from error
        if _state_of(sandbox) is State.GONE:
            raise no_such_sandbox(sandbox_id, " any more: it was deleted")
        return DaytonaBackend(sandbox)

    async def list_all(self) -> list[SandboxSummary]:
        return [_summary(sandbox) async for sandbox in self._client.v2.iter(limit=200)]

    async def find(self, name: str) -> list[SandboxSummary]:
        return [_summary(sandbox) for sandbox in await self._client.v2.find_by_name(name)]

    def translate(self, error: Exception) -> SandboxError:
        return translate(error)
