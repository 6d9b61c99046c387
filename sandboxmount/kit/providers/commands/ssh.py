"""Any machine that the user's own ssh reaches."""

import hashlib
import os
import re

from sandboxmount.kit._checks import invalid
from sandboxmount.kit._types import SandboxSummary, State, Terminal
from sandboxmount.kit.providers.base import Backend, Provider, RemoteProcess, collect
from sandboxmount.kit.providers.commands.backend import CommandBackend
from sandboxmount.kit.providers.commands.ssh_connections import Connections
from sandboxmount.kit.providers.tasks import all_of

# ssh puts the user and the host into a ProxyCommand, which a shell then reads.
_DESTINATION = re.compile(r"(\w[\w.@+=-]*@)?(?:(\w[\w.+-]*)|\[([0-9A-Fa-f:.]+(?:%\w+)?)\])")
_REPLY_BYTES = 1 << 16
_ADDRESS = ("user", "hostname", "port", "proxyjump", "proxycommand")
# With any other value, a write would find its input empty. Older releases of ssh do not have these settings.
_REQUIRED = {"stdinnull": "no", "sessiontype": "default", "forkafterauthentication": "no"}


class SshBackend(CommandBackend):
    was_running = True  # It has just let us log in.

    def __init__(self, sandbox_id: str, connections: Connections) -> None:
        super().__init__(sandbox_id, connections.launch)
        self._connections = connections

    async def start_terminal(self, argv: list[str], terminal: Terminal) -> RemoteProcess:
        return await self._connections.launch(argv, True, terminal=True)

    async def state(self) -> State:
        """A host that does not answer may be down, but is never known to be gone."""
        await collect(await self.start_process(["true"], None, stdin=False), _REPLY_BYTES)
        return State.RUNNING


class SshProvider(Provider):
    def __init__(self) -> None:
        self._ssh_command = os.environ.get("SANDBOXMOUNT_SSH_COMMAND") or "ssh"
        self._hosts: dict[str, Connections] = {}

    async def close(self) -> None:
        await all_of(*(connections.close() for connections in self._hosts.values()))

    async def get(self, sandbox_id: str) -> Backend:
        """The id is HOST#DIGEST, since one name can be made to lead to another machine while changes are unsent."""
        host, _, wanted = sandbox_id.partition("#")
        if not (found := _DESTINATION.fullmatch(host)):
            raise invalid("id", f"must be HOST or USER@HOST, with a port or options in ssh's config: {sandbox_id}")
        connections = self._hosts.setdefault(
            host, Connections(self._ssh_command, "".join(filter(None, found.groups())))
        )
        settings = await connections.settings()
        for name, value in _REQUIRED.items():
            if settings.get(name, value) != value:
                raise invalid(
                    "id", f"names a host for which ssh has `{name} {settings[name]}`, and a mount needs {value}"
                )
        digest = hashlib.sha256(ascii([settings.get(name) for name in _ADDRESS]).encode()).hexdigest()[:8]
        if wanted not in ("", digest):
            advice = "restore ssh's config and SANDBOXMOUNT_SSH_COMMAND"
            raise invalid("id", f"{sandbox_id} is for another user, address or port than {host} now has: {advice}")
        await connections.find_room()
        return SshBackend(f"{host}#{digest}", connections)

    async def list_all(self) -> list[SandboxSummary]:
        return []
