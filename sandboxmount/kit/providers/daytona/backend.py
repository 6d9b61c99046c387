"""One Daytona V2 sandbox."""

import contextlib
import posixpath
import uuid
from collections.abc import Awaitable, Sequence

from daytona import v2 as sdk
from daytona.v2.daytona import AsyncDaytona

from sandboxmount.kit._checks import invalid
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import EventKind, SandboxSummary, State, Terminal, Traits
from sandboxmount.kit.providers.base import Backend, RemoteProcess, WatchSink, no_such_sandbox
from sandboxmount.kit.providers.daytona.errors import is_missing_sandbox
from sandboxmount.kit.providers.daytona.files import DaytonaFiles
from sandboxmount.kit.providers.daytona.handle import Handle
from sandboxmount.kit.providers.daytona.process import start_process, start_terminal
from sandboxmount.kit.providers.daytona.settling import settled_state

_RETAINED_OUTPUT_BYTES = 8 << 20
_WATCHED_DIRECTORIES = 4_096
_LISTED_ENTRIES = 10_000
_NO_DEADLINE = 1e7  # For `volumes.pull`, to which 0 means "do not wait".
_STATES = {
    "started": State.RUNNING,
    **dict.fromkeys(("pausing", "paused", "stopping", "stopped", "error"), State.STOPPED),
    **dict.fromkeys(("destroying", "destroyed"), State.GONE),
}
_EVENT_KINDS = {"create": EventKind.CREATED, "remove": EventKind.REMOVED, "rename": EventKind.RENAMED}


def _state_of(sandbox: sdk.AsyncSandbox) -> State:
    if sandbox.persistent is False and sandbox.state in ("stopped", "error"):
        return State.GONE  # Its files were not kept, and it cannot start again.
    return _STATES.get(sandbox.state or "", State.STARTING)


def summary(sandbox: sdk.AsyncSandbox) -> SandboxSummary:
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
        watch_limit=_WATCHED_DIRECTORIES,
        listing_limit=_LISTED_ENTRIES,
    )


class DaytonaBackend(Backend):
    process_ends_at_exit = True

    def __init__(self, client: AsyncDaytona, sandbox: sdk.AsyncSandbox) -> None:
        self._handle = Handle(client, sandbox)
        self.native: sdk.AsyncSandbox = sandbox
        self.id = sandbox.id
        self.files = DaytonaFiles(self._handle)
        self.traits = _traits(sandbox)
        self.was_running = _state_of(sandbox) is State.RUNNING

    async def state(self) -> State:
        try:
            await self._handle.refresh()
        except sdk.NotFoundError as error:
            if is_missing_sandbox(error):
                return State.GONE
            raise
        self.native = self._handle.current
        self.traits = _traits(self.native)
        return _state_of(self.native)

    async def start(self) -> None:
        state = await settled_state(self.state, lambda: self.native.state)
        if state is State.GONE:
            raise no_such_sandbox(self.id)
        if state is not State.RUNNING:
            paused = self.native.state == "paused"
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
        with self._handle.use() as sandbox:
            return await start_process(sandbox, argv, cwd, stdin=stdin)

    async def start_terminal(self, argv: list[str], terminal: Terminal) -> RemoteProcess:
        with self._handle.use() as sandbox:
            return await start_terminal(sandbox, argv)

    async def watch(self, path: str, recursive: bool, lifetime: float | None, sink: WatchSink) -> None:
        def changed(event: sdk.FilesystemEvent) -> None:
            name = event.name.lstrip("/")
            where = path if name in ("", ".") else posixpath.join(path, name)
            sink.changed(_EVENT_KINDS.get(event.type, EventKind.MODIFIED), where)

        with self._handle.use() as sandbox:
            handle = await sandbox.fs.watch_dir(path, changed, recursive=recursive, on_overflow=sink.lost)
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
