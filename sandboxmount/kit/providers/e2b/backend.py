"""An E2B sandbox's lifecycle, and its launchers."""

from datetime import datetime

from e2b.api.client.models import SandboxDetail, SandboxOnTimeout, SandboxState

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import State, Terminal, Traits
from sandboxmount.kit.providers.base import RemoteProcess
from sandboxmount.kit.providers.commands.backend import CommandBackend
from sandboxmount.kit.providers.e2b import process
from sandboxmount.kit.providers.e2b.account import Account
from sandboxmount.kit.providers.e2b.envd import Envd
from sandboxmount.kit.providers.e2b.files import E2BFiles


class E2BBackend(CommandBackend):
    def __init__(self, account: Account, detail: SandboxDetail) -> None:
        super().__init__(detail.sandbox_id, self._start_command)
        self.files = E2BFiles(self._start_file_call)
        self.was_running = detail.state is SandboxState.RUNNING
        self._account = account
        self._envd = Envd(account, detail)

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        wakes, deletes_at = self._envd.wakes_on_request, _deletion_time(self._envd.detail)
        return Traits(watch_confirms_start=True, wakes_on_request=wakes, deletes_at=deletes_at)

    @property
    def native(self) -> object:  # type: ignore[override]
        return self._envd.new_native()

    async def state(self) -> State:
        return await self._envd.state()

    async def start(self) -> None:
        if await self.state() is not State.RUNNING:  # The same request would lengthen a running sandbox's life.
            await self._account.resume(self.id)
            await self.state()

    async def stop(self) -> None:
        try:
            await self._account.pause(self.id)
        except SandboxError as error:
            # It refuses to pause one that is paused already.
            if error.kind is not ErrorKind.FAILED or await self.state() is not State.STOPPED:
                raise
        finally:
            self._envd.doubt()

    async def delete(self) -> None:
        await self._account.delete(self.id)

    async def start_terminal(self, argv: list[str], terminal: Terminal) -> RemoteProcess:
        return await process.start(self._envd, argv, stdin=True, terminal=terminal)

    async def _start_command(self, argv: list[str], stdin: bool) -> RemoteProcess:
        return await process.start(self._envd, argv, stdin)

    async def _start_file_call(self, argv: list[str], stdin: bool) -> RemoteProcess:
        return await process.start(self._envd, argv, stdin, kill_if_left=stdin)


def _deletion_time(detail: SandboxDetail) -> datetime | None:
    if detail.state is SandboxState.PAUSED:
        return detail.expires_at or None
    pauses = detail.lifecycle and detail.lifecycle.on_timeout is SandboxOnTimeout.PAUSE
    return None if pauses else detail.end_at
