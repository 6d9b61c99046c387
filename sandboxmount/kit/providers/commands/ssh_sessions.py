"""Starts one command on a connection, in a way that its server can carry."""

import contextlib

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit.providers.base import RemoteProcess
from sandboxmount.kit.providers.children import Child
from sandboxmount.kit.providers.commands import framing
from sandboxmount.kit.providers.commands.programs import new_marker
from sandboxmount.kit.providers.commands.quoting import READ_COMMAND, command_input, command_line
from sandboxmount.kit.providers.commands.ssh_command import SshCommand
from sandboxmount.kit.providers.commands.ssh_login import Login

_SHORT_LINE = 8_000
_FRAMING = framing.FUNCTIONS + 'unframe | frame "$@"'


class Session:
    """`child` is the ssh that runs the command. Await `begun` next."""

    def __init__(self, ssh: SshCommand, login: Login, argv: list[str], *, stdin: bool, terminal: bool) -> None:
        self._marker = None if login.has_stderr or terminal else new_marker()
        self._has_input = stdin
        self._first_input = b""
        if self._marker:
            argv = ["sh", "-c", _FRAMING, "sh", self._marker, *argv]
        line = command_line(argv)
        if len(line) > _SHORT_LINE and not login.takes_long_lines:
            if terminal:  # Its input takes no long line either, so this refuses the command.
                command_line(argv, _SHORT_LINE)
            else:
                line, self._first_input = READ_COMMAND, command_input(argv)
        needs_input = stdin or bool(self._first_input or self._marker)
        self.child = ssh.start_session(login.socket, f"exec {line}", stdin=needs_input, terminal=terminal)

    async def begun(self) -> RemoteProcess:
        process = framing.Framed(_OneStream(self.child), self._marker) if self._marker else self.child
        try:
            with contextlib.suppress(BrokenPipeError):  # How ssh ended says why.
                await self.child.write(self._first_input)
                if not self._has_input:
                    await process.close_stdin()
        except BaseException:
            self.child.close()
            raise
        return process


class _OneStream:
    def __init__(self, child: Child) -> None:
        self._child = child

    async def read(self) -> bytes:
        if data := await self._child.read():
            return data
        raise SandboxError(ErrorKind.UNREACHABLE, "the connection ended before the program did")

    async def write(self, data: bytes) -> None:
        await self._child.write(data)

    async def disconnect(self) -> None:
        self._child.close()
