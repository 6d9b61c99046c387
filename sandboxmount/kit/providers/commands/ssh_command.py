"""The user's own ssh, with the options that a mount needs, aimed at one host."""

import os
import re
import shlex

from sandboxmount.kit._checks import invalid
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import RunResult
from sandboxmount.kit.providers.base import collect
from sandboxmount.kit.providers.children import Child

NO_PROMPTS = "-oBatchMode=yes"

# ssh puts the user and the host into a ProxyCommand, which a shell then reads.
_DESTINATION = re.compile(r"(\w[\w.@+=\\%:-]*@)?(?:(\w[\w.+-]*)|\[([0-9A-Fa-f:.]+(?:%\w+)?)\])(?::([0-9]{1,5}))?")
# These override the user's config. None of them touches host keys or how the user logs in.
_OPTIONS = (
    *("-a", "-k", "-x", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no", "-oRemoteCommand=none"),
    *("-oServerAliveInterval=5", "-oServerAliveCountMax=3"),
)
_TERMINAL = ("-tt", "-enone", "-q")
# With any other value, a write would find its input empty. Older releases of ssh do not have these settings.
_REQUIRED = {"stdinnull": "no", "sessiontype": "default", "forkafterauthentication": "no"}


class SshCommand:
    """A `socket` is that of a connection of ours. None stands for the one that the user's config shares."""

    def __init__(self, command: str, destination: str) -> None:
        if not (found := _DESTINATION.fullmatch(destination)):
            raise invalid("id", f"must be [USER@]HOST[:PORT], with other options in ssh's config: {destination}")
        # With no shell left in between, ending our child ends ssh, even at a prompt.
        self._command = command if re.search(r"[;&|(\n]", command) else f"exec env {command}"
        self.destination = destination
        self.host_name = found[2] or found[3]
        self._host = "".join(filter(None, found.groups()[:3]))
        self._port = {"port": str(int(found[4]))} if found[4] else {}

    def __str__(self) -> str:
        """As a user would type it."""
        return shlex.join(["ssh", *(f"-p{port}" for port in self._port.values()), self._host])

    def argv(self, socket: str | None, options: list[str], *line: str, terminal: bool = False) -> list[str]:
        """A shell reads the user's command, as it does GIT_SSH_COMMAND. It sees the rest only as arguments."""
        options = [*([f"-oControlPath={socket}"] if socket else []), *options, *_OPTIONS]
        options += [*(f"-p{port}" for port in self._port.values()), *(_TERMINAL if terminal else ["-T"])]
        return ["/bin/sh", "-c", f'{self._command} "$@"', "sh", *options, "--", self._host, *line]

    def start_session(self, socket: str | None, line: str, *, stdin: bool, terminal: bool = False) -> Child:
        options = ["-oControlMaster=no", "-oConnectTimeout=15", NO_PROMPTS]
        return Child(self.argv(socket, options, line, terminal=terminal), stdin=stdin)

    async def ask(self, socket: str | None, option: str) -> RunResult:
        """For an option that makes no connection."""
        return await collect(Child(self.argv(socket, [option]), stdin=False), None)

    async def settings(self) -> dict[str, str]:
        """What ssh would use for this host, by lower-case name."""
        result = await self.ask(None, "-G")
        if result.exit_code:
            said = result.stderr.decode(errors="replace")
            raise SandboxError(ErrorKind.INVALID_ARGUMENT, f"ssh cannot be run as it is set up: {said}", field="id")
        settings = dict(line.partition(" ")[::2] for line in os.fsdecode(result.stdout).splitlines())
        for name, value in (_REQUIRED | self._port).items():
            if (actual := settings.get(name, value)) != value:
                raise invalid("id", f"names a host for which ssh has `{name} {actual}`, and a mount needs {value}")
        return settings
