"""Any machine that the user's own ssh reaches."""

import os

from sandboxmount.kit._checks import invalid
from sandboxmount.kit._types import Identity, SandboxSummary, State, Terminal
from sandboxmount.kit.providers.base import Backend, Provider, RemoteProcess, collect
from sandboxmount.kit.providers.commands.backend import CommandBackend
from sandboxmount.kit.providers.commands.ssh_command import SshCommand
from sandboxmount.kit.providers.commands.ssh_connections import Connections
from sandboxmount.kit.providers.commands.ssh_login import address_of
from sandboxmount.kit.providers.tasks import all_of

_REPLY_BYTES = 1 << 16


class SshBackend(CommandBackend):
    was_running = True  # It has just let us log in.

    def __init__(self, connections: Connections, identity: Identity) -> None:
        super().__init__(identity.place, connections.launch)
        self.identity = identity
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
        """The id is HOST#DIGEST, since one name can be made to lead to another address."""
        host, _, wanted = sandbox_id.partition("#")
        ssh = SshCommand(self._ssh_command, host)
        if wanted and wanted != address_of(await ssh.settings()):
            advice = "restore ssh's config and SANDBOXMOUNT_SSH_COMMAND"
            raise invalid("id", f"{sandbox_id} is for another user, address or port than {host} now has: {advice}")
        connections = self._hosts.setdefault(host, Connections(ssh))
        return SshBackend(connections, (await connections.find_room()).login.identity)

    async def list_all(self) -> list[SandboxSummary]:
        return []
