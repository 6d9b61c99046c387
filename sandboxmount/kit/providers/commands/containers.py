"""Docker's and Podman's containers, through the user's own `docker` or `podman` command."""

import json
import re
import shutil
from typing import NamedTuple

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import RunResult, SandboxSummary, State, Terminal
from sandboxmount.kit.providers.base import Backend, Provider, RemoteProcess, collect, no_such_sandbox, not_set_up
from sandboxmount.kit.providers.children import Child
from sandboxmount.kit.providers.commands.backend import CommandBackend
from sandboxmount.kit.providers.commands.programs import AWAIT_EOF
from sandboxmount.kit.providers.replies import malformed

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")  # The engines' own rule. No such name looks like an option.
_ID_LENGTH = 12
_REPLY_BYTES = 64 << 20
_STATES = {"running": State.RUNNING, "restarting": State.STARTING, "removing": State.GONE, "dead": State.GONE}


class _Container(NamedTuple):
    summary: SandboxSummary
    is_paused: bool


class _Engine:
    def __init__(self, program: str) -> None:
        self.program = program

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
        return await collect(Child([self.program, *arguments], stdin=False), _REPLY_BYTES)

    def _failure(self, result: RunResult) -> SandboxError:
        said = result.stderr.decode(errors="replace").strip() or f"{self.program} ended with status {result.exit_code}"
        return SandboxError(ErrorKind.UNAUTHENTICATED if "permission denied" in said else ErrorKind.UNREACHABLE, said)


class ContainerBackend(CommandBackend):
    """It is known by its id, so a later container with the same name is another sandbox."""

    def __init__(self, engine: _Engine, container_id: str) -> None:
        super().__init__(container_id, self._exec)
        self._engine = engine

    async def state(self) -> State:
        found = await self._engine.inspect(self.id)
        return found[0].summary.state if found else State.GONE

    async def start(self) -> None:
        if not (found := await self._engine.inspect(self.id)):
            raise no_such_sandbox(self.id)
        await self._engine.run("unpause" if found[0].is_paused else "start", self.id)

    async def stop(self) -> None:
        await self._engine.run("stop", self.id)

    async def delete(self) -> None:
        await self._engine.run("rm", "--force", self.id)

    async def start_terminal(self, argv: list[str], terminal: Terminal) -> RemoteProcess:
        # The engine wants its own input to be a terminal. The usual keys for detaching would swallow Ctrl-P.
        options = ["-it", "--detach-keys=ctrl-_,ctrl-^,ctrl-_"]
        return Child([self._engine.program, "exec", *options, self.id, *argv], stdin=terminal)

    async def _exec(self, argv: list[str], stdin: bool) -> RemoteProcess:
        options = ["-i", f"--env={AWAIT_EOF}=1"] if stdin else []
        return Child([self._engine.program, "exec", *options, self.id, *argv], stdin=stdin)


class _ContainerProvider(Provider):
    _engine: _Engine

    async def open(self) -> None:
        if not shutil.which(self._engine.program):
            raise not_set_up(ErrorKind.UNSUPPORTED, f"{self._engine.program} is not installed")

    async def get(self, sandbox_id: str) -> Backend:
        found = await self._engine.inspect(sandbox_id) if _NAME.fullmatch(sandbox_id) else []
        if not found or found[0].summary.state is State.GONE:
            raise no_such_sandbox(sandbox_id)
        return ContainerBackend(self._engine, found[0].summary.id)

    async def list_all(self) -> list[SandboxSummary]:
        ids = (await self._engine.run("ps", "--all", "--quiet")).decode().split()
        return [each.summary for each in await self._engine.inspect(*ids)] if ids else []


class DockerProvider(_ContainerProvider):
    _engine = _Engine("docker")


class PodmanProvider(_ContainerProvider):
    _engine = _Engine("podman")
