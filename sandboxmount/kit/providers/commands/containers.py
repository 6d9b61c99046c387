"""Docker's and Podman's containers, through the user's own `docker` or `podman` command."""

import json
import re
import shutil
from typing import NamedTuple

from sandboxmount.kit._checks import invalid
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Identity, RunResult, SandboxSummary, State, Terminal
from sandboxmount.kit.providers.base import Backend, Provider, RemoteProcess, collect, no_such_sandbox, not_set_up
from sandboxmount.kit.providers.children import Child
from sandboxmount.kit.providers.commands.backend import CommandBackend
from sandboxmount.kit.providers.commands.programs import AWAIT_EOF
from sandboxmount.kit.providers.replies import malformed

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")  # The engines' own rule. No such name looks like an option.
_USER = re.compile(r"\w[\w.@:-]*")  # A name or a number, perhaps with a group.
_NO_SUCH_USER = re.compile(rb"unable to find (user|group)")
_ID_LENGTH = 12
_REPLY_BYTES = 64 << 20
_STATES = {"running": State.RUNNING, "restarting": State.STARTING, "removing": State.GONE, "dead": State.GONE}


class _Container(NamedTuple):
    summary: SandboxSummary
    is_paused: bool


class _Engine:
    def __init__(self, program: str, detach_keys: str) -> None:
        self.program = program
        self.detach_keys = detach_keys  # The usual ones would hold back Ctrl-P.

    def start(self, *arguments: str, stdin: bool | Terminal) -> Child:
        # With that variable, Podman leaves a container's monitor in our systemd unit, which kills it on stopping.
        return Child(["env", "-u", "INVOCATION_ID", self.program, *arguments], stdin=stdin)

    async def run(self, *arguments: str) -> bytes:
        result = await self._collect(*arguments)
        if result.exit_code:
            raise self._failure(result)
        return result.stdout

    async def inspect(self, *names: str) -> list[_Container]:
        """Those that exist."""
        result = await self._collect("container", "inspect", *names)
        if result.exit_code and b"no such container" not in result.stderr.lower():
            raise self._failure(result)
        try:
            return [
                _Container(
                    SandboxSummary(
                        each["Id"][:_ID_LENGTH],
                        each["Name"].lstrip("/"),
                        _STATES.get(each["State"]["Status"], State.STOPPED),
                    ),
                    each["State"]["Status"] == "paused",
                )
                for each in json.loads(result.stdout or b"[]")
            ]
        except (ValueError, LookupError, TypeError) as error:
            raise malformed("description of a container") from error

    async def _collect(self, *arguments: str) -> RunResult:
        return await collect(self.start(*arguments, stdin=False), _REPLY_BYTES)

    def _failure(self, result: RunResult) -> SandboxError:
        said = result.stderr.decode(errors="replace").strip() or f"{self.program} ended with status {result.exit_code}"
        return SandboxError(ErrorKind.UNAUTHENTICATED if "permission denied" in said else ErrorKind.UNREACHABLE, said)


class ContainerBackend(CommandBackend):
    """It is known by its id, so a later container with the same name is another sandbox."""

    def __init__(self, engine: _Engine, found: SandboxSummary, user: str) -> None:
        prefix = f"{user}@" if user else ""
        super().__init__(prefix + found.id, self._exec)
        self.identity = Identity(self.id, self.id, None, found.id, f"{prefix}{found.name}")
        self._engine = engine
        self._container = found.id
        self._options = [f"--detach-keys={engine.detach_keys}", *([f"--user={user}"] if user else []), found.id]

    async def state(self) -> State:
        found = await self._engine.inspect(self._container)
        return found[0].summary.state if found else State.GONE

    async def start(self) -> None:
        if not (found := await self._engine.inspect(self._container)):
            raise no_such_sandbox(self._container)
        await self._engine.run("unpause" if found[0].is_paused else "start", self._container)

    async def stop(self) -> None:
        await self._engine.run("stop", self._container)

    async def delete(self) -> None:
        await self._engine.run("rm", "--force", self._container)

    async def check_user(self) -> None:
        """An engine's refusal of a user would otherwise look like an outage."""
        result = await collect(await self._exec(["sh", "-c", ":"], False), _REPLY_BYTES)
        if result.exit_code and _NO_SUCH_USER.search(result.stderr + result.stdout):
            raise invalid("id", f"names a user or group that the container does not have: {self.id}")

    async def start_terminal(self, argv: list[str], terminal: Terminal) -> RemoteProcess:
        # The engine wants its own input to be a terminal.
        return self._engine.start("exec", "-it", *self._options, *argv, stdin=terminal)

    async def _exec(self, argv: list[str], stdin: bool) -> RemoteProcess:
        with_input = ["-i", f"--env={AWAIT_EOF}=1"] if stdin else []
        return self._engine.start("exec", *with_input, *self._options, *argv, stdin=stdin)


class _ContainerProvider(Provider):
    _engine: _Engine

    async def open(self) -> None:
        if not shutil.which(self._engine.program):
            raise not_set_up(ErrorKind.UNSUPPORTED, f"{self._engine.program} is not installed")

    async def get(self, sandbox_id: str) -> Backend:
        user, at, name = sandbox_id.rpartition("@")
        if at and not _USER.fullmatch(user):
            raise invalid("id", f"must be NAME or USER@NAME: {sandbox_id}")
        found = await self._engine.inspect(name) if _NAME.fullmatch(name) else []
        if not found or found[0].summary.state is State.GONE:
            raise no_such_sandbox(name)
        backend = ContainerBackend(self._engine, found[0].summary, user)
        if user and found[0].summary.state is State.RUNNING:
            await backend.check_user()
        return backend

    async def list_all(self) -> list[SandboxSummary]:
        ids = (await self._engine.run("ps", "--all", "--quiet")).decode().split()
        return [each.summary for each in await self._engine.inspect(*ids)] if ids else []


class DockerProvider(_ContainerProvider):
    _engine = _Engine("docker", "ctrl-_,ctrl-^,ctrl-_")  # To Docker, none means the usual ones.


class PodmanProvider(_ContainerProvider):
    _engine = _Engine("podman", "")
