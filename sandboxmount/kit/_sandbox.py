"""The handle on one sandbox."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

from sandboxmount.kit._caller import Caller
from sandboxmount.kit._checks import (
    check_command,
    check_duration,
    check_limit,
    check_name,
    check_number,
    check_path,
    check_terminal,
    invalid,
)
from sandboxmount.kit._filesystem import Filesystem
from sandboxmount.kit._port import PortStream
from sandboxmount.kit._process import Process
from sandboxmount.kit._types import RunResult, State, Terminal, Traits
from sandboxmount.kit._watch import Watch
from sandboxmount.kit.providers.base import Backend, RemoteProcess, collect

T = TypeVar("T")

_LONGEST_URL_SECONDS = 7 * 24 * 3600
_TERMINAL_RESUME_SECONDS = 60


class Sandbox:
    """Serves one call at a time, in order of arrival. For parallel calls, `clone` it."""

    def __init__(self, backend: Backend, caller: Caller) -> None:
        self._backend = backend
        self._caller = caller
        self.id = backend.id
        self.identity = backend.identity
        self.provider = caller.provider
        self.filesystem = Filesystem(backend.files, caller)

    def __repr__(self) -> str:
        return f"<Sandbox {self.provider}:{self.id}>"

    @property
    def traits(self) -> Traits:
        return self._backend.traits

    @property
    def was_running(self) -> bool:
        """True if `Client.get` saw it running. Otherwise only `state` can tell."""
        return self._backend.was_running

    @property
    def native(self) -> Any:
        """The SDK's own sandbox object, or None if the provider has no SDK. Await its methods through `call_native`."""
        return self._backend.native

    def clone(self) -> "Sandbox":
        """Another handle with its own gate and the same connections. Makes no request."""
        return Sandbox(self._backend, self._caller.with_own_gate())

    async def call_native(self, use: Callable[[Any], Awaitable[T]], *, timeout: float | None = None) -> T:
        """Await `use(self.native)` on the asyncio loop that owns the SDK's connections."""
        return await self._call("call_native", lambda: use(self.native), timeout)

    async def state(self, *, timeout: float | None = None) -> State:
        """Ask the control plane, which never wakes a sandbox. A deleted one is GONE, not an error."""
        return await self._call("state", self._backend.state, timeout)

    async def start(self, *, timeout: float | None = None) -> None:
        """Start a stopped sandbox or resume a paused one, and wait until it runs."""
        await self._call("start", self._backend.start, timeout)

    async def stop(self, *, timeout: float | None = None) -> None:
        await self._call("stop", self._backend.stop, timeout)

    async def terminate(self, *, timeout: float | None = None) -> None:
        await self._call("terminate", self._backend.terminate, timeout)

    async def delete(self, *, timeout: float | None = None) -> None:
        await self._call("delete", self._backend.delete, timeout)

    async def run(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        timeout: float | None = None,
        max_output: int = 64 << 20,
    ) -> RunResult:
        """Run a program, with no shell and no input, and return exactly what it wrote.

        The exit code is 127 if it cannot start and 128+n after signal n. `max_output` bounds both
        streams together. A call that times out or is cancelled leaves the program running.
        """

        async def run_to_end() -> RunResult:
            return await collect(await self._backend.start_process(command, cwd, stdin=False), max_output)

        with self._caller.operation("run"):
            command = check_command(argv, cwd)
            check_limit(max_output, "max_output")
            return await self._caller.call(run_to_end, timeout)

    @contextlib.asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        terminal: Terminal | None = None,
        resume_within: float | None = None,
        timeout: float | None = None,
    ) -> AsyncIterator[Process]:
        """The streaming form of `run`. The gate and `timeout` cover only the start.

        Leaving the block stops listening. It makes no request, so it does not end a plain program.

        With `resume_within`, the program outlasts a link that is down for that many seconds, waits for a slow
        reader, takes signals, and is ended when the block is left. A `terminal` implies it, with 60 s by default.
        """

        def start() -> Awaitable[RemoteProcess]:
            if terminal is None and resume_within is None:
                return self._backend.start_process(command, cwd, stdin=True)
            patience = resume_within or _TERMINAL_RESUME_SECONDS
            return self._caller.relays.start_program(self._backend, command, cwd, terminal, patience)

        with contextlib.ExitStack() as cleanup:
            with self._caller.operation("spawn"), self._caller.deadline(timeout):
                command = check_command(argv, cwd)
                check_duration(resume_within, "resume_within")
                if terminal is not None:
                    check_terminal(terminal)
                async with self._caller.gate:
                    process = Process(self._caller, start, has_terminal=terminal is not None)
                    cleanup.callback(process._detach)
                    await process._started()
            yield process

    @contextlib.asynccontextmanager
    async def connect(self, port: int, *, timeout: float | None = None) -> AsyncIterator[PortStream]:
        """A TCP connection to a port on the sandbox's loopback. Never takes the gate.

        Leaving the block ends our side, after what was sent; `timeout` covers that and the start. If an exception
        leaves it before `send_eof`, the server gets a reset.
        """
        with contextlib.ExitStack() as cleanup:
            with self._caller.operation("connect"), self._caller.deadline(timeout):
                check_number(port, "port")
                channel = Process(self._caller, lambda: self._caller.relays.connect(self._backend, port))
                cleanup.callback(channel._detach)
                await channel._started()
            yield PortStream(channel)
            with self._caller.operation("connect"), self._caller.deadline(timeout):
                await channel.close_stdin()

    @contextlib.asynccontextmanager
    async def watch(
        self, path: str, *, recursive: bool = True, lifetime: float | None = None, timeout: float | None = None
    ) -> AsyncIterator[Watch]:
        """Follow changes below a directory. Never takes the gate; `timeout` covers only the start.

        Where a process does the watching, it ends after `lifetime` seconds, even if we can no longer reach it.
        """
        async with contextlib.AsyncExitStack() as cleanup:
            with self._caller.operation("watch"), self._caller.deadline(timeout):
                check_path(path)
                check_duration(lifetime, "lifetime")
                watch = Watch(self._caller, path, lambda sink: self._backend.watch(path, recursive, lifetime, sink))
                cleanup.push_async_callback(watch._stop)
                await watch._started()
            yield watch

    async def download_url(self, path: str, *, expires_in: int = 3600, timeout: float | None = None) -> str:
        """A link that lets anyone download this file for `expires_in` seconds. Daytona only."""
        with self._caller.operation("download_url"):
            check_path(path)
            if not (isinstance(expires_in, int) and 1 <= expires_in <= _LONGEST_URL_SECONDS):
                raise invalid("expires_in", f"must be 1 to {_LONGEST_URL_SECONDS} seconds")
            return await self._caller.call(lambda: self._backend.download_url(path, expires_in), timeout)

    async def refresh_volumes(self, volume_ids: Sequence[str] = (), *, timeout: float | None = None) -> None:
        """Make others' writes to attached volumes visible. Daytona needs the ids; Modal refreshes them all."""
        with self._caller.operation("refresh_volumes"):
            if isinstance(volume_ids, str):
                raise invalid("volume_ids", "must be a list")
            volumes = list(volume_ids)
            for volume_id in volumes:
                check_name(volume_id, "volume_ids")
            await self._caller.call(lambda: self._backend.refresh_volumes(volumes), timeout)

    async def _call(self, operation: str, work: Callable[[], Awaitable[T]], timeout: float | None) -> T:
        with self._caller.operation(operation):
            return await self._caller.call(work, timeout)
