"""Finds 0.x sandboxes, and gives each its lifecycle, its launcher and its downloads."""

from collections.abc import Callable
from pathlib import Path

import httpx
from daytona import AsyncDaytona
from daytona.v0 import AsyncSandbox
from daytona.v0.common.errors import DaytonaError

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._local_copy import writing
from sandboxmount.kit._types import SandboxSummary, State, Terminal, Traits
from sandboxmount.kit.providers.base import Backend, RemoteProcess, no_such_sandbox
from sandboxmount.kit.providers.commands.backend import CommandBackend
from sandboxmount.kit.providers.commands.files import CommandFiles
from sandboxmount.kit.providers.commands.programs import Launch
from sandboxmount.kit.providers.daytona.refusals import refuse_other_systems
from sandboxmount.kit.providers.daytona.settling import settled_state
from sandboxmount.kit.providers.daytona.v0.errors import translated
from sandboxmount.kit.providers.daytona.v0.execute import Execution
from sandboxmount.kit.providers.daytona.v0.terminal import start_in_terminal, start_with_terminal
from sandboxmount.kit.providers.replies import BoundedReply

_TERMINAL_BACKLOG = 1 << 20  # The sandbox drops a terminal's client that is 256 reads behind, of about 4 KiB each.
_LINK_SECONDS = 900
_KERNEL_TREES = ("/proc/", "/sys/")
# A FIFO, a device and most of /proc claim no size, and most of /sys claims a page. Symlinks can lead there.
_DOUBTFUL_SIZES = (0, 4 << 10, 16 << 10, 64 << 10)
_STATES = {
    "started": State.RUNNING,
    **dict.fromkeys(("stopping", "stopped", "pausing", "paused", "archiving", "archived"), State.STOPPED),
    **dict.fromkeys(("error", "build_failed"), State.STOPPED),
    **dict.fromkeys(("destroying", "destroyed"), State.GONE),
}


def _summary(sandbox: AsyncSandbox) -> SandboxSummary:
    state = _STATES.get(sandbox.state.value if sandbox.state else "", State.STARTING)
    return SandboxSummary(sandbox.id, sandbox.name, state)


class V0Account:
    def __init__(self, client: AsyncDaytona) -> None:
        with translated():
            self._sdk = client.v0
        self._http = httpx.AsyncClient(timeout=None, headers={"Accept-Encoding": "identity"})

    async def close(self) -> None:
        await self._http.aclose()

    async def get(self, id_or_name: str) -> Backend:
        with translated(is_control_plane=True):
            sandbox = await self._sdk.get(id_or_name)
        if _summary(sandbox).state is State.GONE:
            raise no_such_sandbox(id_or_name, " any more: it was deleted")
        refuse_other_systems(sandbox.id, sandbox.sandbox_class)
        return V0Backend(sandbox, self._http)

    async def list_all(self) -> list[SandboxSummary]:
        with translated(is_control_plane=True):
            return [_summary(sandbox) async for sandbox in self._sdk.list()]

    async def find(self, name: str) -> list[SandboxSummary]:
        with translated(is_control_plane=True):
            return [_summary(await self._sdk.get(name))]


class V0Backend(CommandBackend):
    traits = Traits(output_limit=_TERMINAL_BACKLOG, watch_confirms_start=True)
    native: AsyncSandbox

    def __init__(self, sandbox: AsyncSandbox, http: httpx.AsyncClient) -> None:
        super().__init__(sandbox.id, self._start_command)
        self.native = sandbox
        self.files = _V0Files(self._start_command, sandbox, http)

    async def state(self) -> State:
        try:
            with translated(is_control_plane=True):
                await self.native.refresh_data()
        except SandboxError as error:
            if error.kind is ErrorKind.SANDBOX_NOT_FOUND:
                return State.GONE
            raise
        return _summary(self.native).state

    async def start(self) -> None:
        state = await settled_state(self.state, lambda: self.native.state.value if self.native.state else None)
        if state is State.GONE:
            raise no_such_sandbox(self.id)
        if state is not State.RUNNING:
            with translated(is_control_plane=True):
                await self.native.start(timeout=0)

    async def stop(self) -> None:
        with translated(is_control_plane=True):
            await self.native.stop(timeout=0)

    async def delete(self) -> None:
        with translated(is_control_plane=True):
            await self.native.delete(timeout=0)

    async def download_url(self, path: str, expires_in: int) -> str:
        with translated(is_control_plane=True):
            return await self.native.download_url(path, expires_in)

    async def start_terminal(self, argv: list[str], terminal: Terminal) -> RemoteProcess:
        return await start_with_terminal(self.native, argv)

    async def _start_command(self, argv: list[str], stdin: bool) -> RemoteProcess:
        return await start_in_terminal(self.native, argv) if stdin else Execution(self.native, argv)


class _V0Files(CommandFiles):
    """Reads stream through a signed link, since the SDK's own downloads end at bytes that look like their boundary.

    A link sends as many bytes as `stat` claims, and opens even a FIFO, so the file is looked at first.
    When a link will not do, is refused or sends nothing, `cat` either reads the file or gives the true reason.
    """

    def __init__(self, launch: Launch, sandbox: AsyncSandbox, http: httpx.AsyncClient) -> None:
        super().__init__(launch)
        self._sandbox = sandbox
        self._http = http

    async def read(self, path: str, limit: int | None) -> bytes:
        content = BoundedReply(limit, "limit")
        return content.getvalue() if await self._fetch(path, content.keep) else await super().read(path, limit)

    async def download(self, path: str, partial: Path, limit: int | None) -> None:
        with writing(partial, limit) as store:
            if await self._fetch(path, store):
                return
        await super().download(path, partial, limit)

    async def _fetch(self, path: str, store: Callable[[bytes], None]) -> bool:
        """False means that nothing was stored."""
        if not await self._has_true_size(path):
            return False
        try:
            with translated(is_control_plane=True):
                link = await self._sandbox.download_url(path, _LINK_SECONDS)
        except SandboxError as error:
            if error.kind in (ErrorKind.UNREACHABLE, ErrorKind.RATE_LIMITED):
                raise
            return False
        with translated():
            async with self._http.stream("GET", link) as reply:
                if reply.status_code != httpx.codes.OK:
                    return False
                async for data in reply.aiter_bytes():
                    store(data)
                return reply.num_bytes_downloaded > 0

    async def _has_true_size(self, path: str) -> bool:
        if path.startswith(_KERNEL_TREES):
            return False
        with translated():
            try:
                return (await self._sandbox.fs.get_file_info(path)).size not in _DOUBTFUL_SIZES
            except DaytonaError as error:
                if error.status_code not in (400, 403, 404):
                    raise
                return False
