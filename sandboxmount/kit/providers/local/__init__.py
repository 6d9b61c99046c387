"""This machine as a sandbox. It isolates nothing: calls run as the current user."""

import sys
from collections.abc import Sequence

from sandboxmount.kit._types import SandboxSummary, State, Traits
from sandboxmount.kit.providers.base import Backend, Provider, RemoteProcess, Unstartable, WatchSink, no_such_sandbox
from sandboxmount.kit.providers.children import Child
from sandboxmount.kit.providers.commands.watch import watch
from sandboxmount.kit.providers.local.files import LocalFiles

_ONLY_SANDBOX = SandboxSummary("local", "local", State.RUNNING)


class LocalBackend(Backend):
    id = _ONLY_SANDBOX.id
    files = LocalFiles()
    traits = Traits(watch_confirms_start=True)
    native = None

    async def state(self) -> State:
        return State.RUNNING

    async def start_process(self, argv: list[str], cwd: str | None, *, stdin: bool) -> RemoteProcess:
        try:
            return Child(argv, cwd, stdin=stdin)
        except OSError as error:
            return Unstartable(f"{error.filename or argv[0]}: {error.strerror}")

    async def watch(self, path: str, recursive: bool, lifetime: float | None, sink: WatchSink) -> None:
        await watch(self, path, recursive, lifetime, sink, sys.executable)

    async def refresh_volumes(self, volume_ids: Sequence[str]) -> None:
        """Local files are always current."""


class LocalProvider(Provider):
    async def get(self, sandbox_id: str) -> Backend:
        if sandbox_id != _ONLY_SANDBOX.id:
            raise no_such_sandbox(sandbox_id, f"; this machine's id is {_ONLY_SANDBOX.id}")
        return LocalBackend()

    async def list_all(self) -> list[SandboxSummary]:
        return [_ONLY_SANDBOX]
