"""Modal, through the `.aio` form of its SDK."""

import asyncio
import contextlib
import logging
import os
import weakref
from collections.abc import Sequence
from datetime import datetime

import modal
from modal import exception
from modal.config import config

from sandboxmount.kit._checks import invalid
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import SandboxSummary, State, Terminal, Traits
from sandboxmount.kit.providers.base import Backend, Provider, RemoteProcess, WatchSink, no_such_sandbox, not_set_up
from sandboxmount.kit.providers.modal import internals
from sandboxmount.kit.providers.modal.errors import SET_CREDENTIALS, translate
from sandboxmount.kit.providers.modal.files import ModalFiles
from sandboxmount.kit.providers.modal.process import start_process
from sandboxmount.kit.providers.modal.watch import watch
from sandboxmount.kit.providers.tasks import all_of

_NO_DEADLINE = 24 * 3600  # For `reload_volumes`, which needs a number. No sandbox runs for longer.
_DELETION_TIME_SECONDS = 2
_STATES = {"ready": State.RUNNING, "terminating": State.GONE, "terminated": State.GONE}

if "MODAL_LOGLEVEL" not in os.environ:
    # The SDK has its own stderr handler, and warns of every retry. Kit's caller gets an error instead.
    logging.getLogger("modal-client").setLevel(logging.ERROR)


class ModalBackend(Backend):
    """A sandbox that runs once, until it is terminated or times out."""

    native: modal.Sandbox

    def __init__(self, client: modal.Client, sandbox_id: str) -> None:
        self._client = client
        self.id = sandbox_id
        self.native = modal.Sandbox.from_id(sandbox_id, client)
        self.files = ModalFiles(lambda: self.native)
        self.traits = Traits()

    async def state(self) -> State:
        try:
            return await self._ask_state()
        except exception.NotFoundError:
            # Unlike the file calls, the control plane says this only when it means it.
            return State.GONE

    async def _ask_state(self) -> State:
        status = await self.native.status.aio()
        return _STATES.get(status.state.value, State.RUNNING if status.is_running else State.STARTING)

    async def terminate(self) -> None:
        await self.native.terminate.aio()

    async def start_process(self, argv: list[str], cwd: str | None, *, stdin: bool) -> RemoteProcess:
        return await start_process(self.native, argv, cwd, close_stdin=not stdin)

    async def start_terminal(self, argv: list[str], terminal: Terminal) -> RemoteProcess:
        return await start_process(self.native, argv, pty=True)

    async def watch(self, path: str, recursive: bool, lifetime: float | None, sink: WatchSink) -> None:
        await watch(self.native, path, recursive, lifetime, sink)

    async def refresh_volumes(self, volume_ids: Sequence[str]) -> None:
        await self.native.reload_volumes.aio(timeout=_NO_DEADLINE)


class PersistentBackend(ModalBackend):
    """An `sx-` sandbox: a series of ordinary ones, called sessions, with pauses between them."""

    session_id: str | None = None

    async def _ask_state(self) -> State:
        session_id = await internals.current_session_id(self.native)
        if self.native.returncode is not None:
            return State.GONE
        if session_id != self.session_id:
            # The SDK's object stays with its first session, even after someone else resumes the sandbox.
            self.session_id = session_id
            self.native = modal.Sandbox.from_id(self.id, self._client)
        with contextlib.suppress(exception.NotFoundError):
            if session_id and await modal.Sandbox.from_id(session_id, self._client).poll.aio() is None:
                return State.RUNNING
        return State.STOPPED

    async def start(self) -> None:
        await self.native._experimental_resume.aio()

    async def stop(self) -> None:
        await self.native._experimental_pause.aio()


class ModalProvider(Provider):
    _client: modal.Client

    def __init__(self) -> None:
        self._owns_client = False
        self._backends: weakref.WeakSet[ModalBackend] = weakref.WeakSet()

    async def open(self) -> None:
        # `from_env` returns one client for the whole process, so it serves only the rarer kinds of credentials.
        token_id, token_secret = config["token_id"], config["token_secret"]
        try:
            if token_id and token_secret:
                self._client = await modal.Client.from_credentials.aio(token_id, token_secret)
                self._owns_client = True
            else:
                self._client = await modal.Client.from_env.aio()
        except exception.AuthError as error:
            if token_id and token_secret:
                raise
            raise not_set_up(ErrorKind.UNAUTHENTICATED, f"no Modal credentials: {SET_CREDENTIALS}") from error
        except exception.InvalidError as error:
            raise SandboxError(ErrorKind.UNAUTHENTICATED, str(error)) from error

    async def close(self) -> None:
        try:
            for backend in list(self._backends):
                await backend.native.detach.aio()  # type: ignore[no-untyped-call]
        finally:
            if self._owns_client:
                await self._client.close.aio()

    async def get(self, sandbox_id: str) -> Backend:
        try:
            backend = self._backend(sandbox_id)
            state, deletes_at = await all_of(backend.state(), self._deletion_time(sandbox_id))
        except exception.ConflictError:
            raise  # It is an InvalidError too, but is how Modal refuses a request, such as from an old client.
        except exception.InvalidError as error:
            raise no_such_sandbox(sandbox_id, ": that is not a Modal sandbox id") from error
        if state is State.GONE:
            raise no_such_sandbox(sandbox_id, ", or it has finished")
        backend.traits = Traits(deletes_at=deletes_at)
        backend.was_running = state is State.RUNNING
        return backend

    async def _deletion_time(self, sandbox_id: str) -> datetime | None:
        """It serves only a warning, so it is neither waited for long nor allowed to fail the call."""
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_DELETION_TIME_SECONDS):
                return await internals.deletion_time(self._client, sandbox_id)
        return None

    async def list_all(self) -> list[SandboxSummary]:
        """A persistent sandbox is listed in place of its session, whose id would end at the first pause."""
        sessions, persistent_ids = await all_of(
            internals.list_sandboxes(self._client), internals.persistent_ids(self._client)
        )
        by_id: dict[str, SandboxSummary] = {each.id: each for each in sessions}
        backends = [PersistentBackend(self._client, each) for each in persistent_ids]
        for backend, state in zip(backends, await all_of(*(each.state() for each in backends)), strict=True):
            session = by_id.pop(backend.session_id or "", None)
            by_id[backend.id] = SandboxSummary(backend.id, session.name if session else None, state)
        return list(by_id.values())

    async def find(self, name: str) -> list[SandboxSummary]:
        app_name, _, sandbox_name = name.partition("/")
        if not (app_name and sandbox_name):
            raise invalid("name", "must be APP/NAME on Modal")
        try:
            sandbox = await modal.Sandbox.from_name.aio(app_name, sandbox_name, client=self._client)
        except exception.NotFoundError:
            return []
        return [SandboxSummary(sandbox.object_id, name, await self._backend(sandbox.object_id).state())]

    def translate(self, error: Exception) -> SandboxError:
        return translate(error)

    def _backend(self, sandbox_id: str) -> ModalBackend:
        backend = (PersistentBackend if sandbox_id.startswith("sx-") else ModalBackend)(self._client, sandbox_id)
        self._backends.add(backend)
        return backend
