"""Gets a connection to a host, and learns which machine it is and what its server can carry."""

import asyncio
import hashlib
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Identity
from sandboxmount.kit.providers.base import collect
from sandboxmount.kit.providers.children import Child
from sandboxmount.kit.providers.commands.quoting import command_line
from sandboxmount.kit.providers.commands.ssh_command import NO_PROMPTS, SshCommand
from sandboxmount.kit.providers.tasks import in_daemon_thread

_CONNECT_SECONDS = 15  # TCP tries ever more rarely, so a new attempt notices the link's return sooner.
_SLOW_CONNECT_SECONDS = 30  # For the first login, and after one that connected but was not greeted in time.
_SHARED_SECONDS = 10
_LONGEST_PAUSE = 60  # Seconds between refused logins. Servers ban a client that keeps failing.
_SSH_FAILED = 255
_LOG_BYTES = 1 << 20
_ADDRESS = ("user", "hostname", "port", "proxyjump", "proxycommand")
_KEY_TYPES = ("ed25519", "ecdsa", "rsa")  # In the order that ssh prefers.
_KEY = rf"(?i:({'|'.join(_KEY_TYPES)}))\S* (SHA256:\S+)"
_LATE_GREETING = "timed out during banner exchange"
_REFUSAL = re.compile(r"Permission denied \(|Host key verification failed|Too many authentication failures")
_DETAIL = re.compile(r"debug\d: |Authenticated to |Transferred: |Bytes per second: |OpenSSH_")
# Machines that are made from one image often have one host key, but each has its own id or name.
_PROBE = """
echo "$1-machine $(cat /etc/machine-id 2>/dev/null) $(uname -n)"
echo "$1-boot $(cat /proc/sys/kernel/random/boot_id 2>/dev/null) $(readlink /proc/self/ns/pid 2>/dev/null)"
echo "$1-stderr" >&2
"""


class Login(NamedTuple):
    socket: str | None  # None for the connection that the user has open.
    identity: Identity
    takes_long_lines: bool  # Dropbear drops the connection for a command of over 9,000 bytes.
    has_stderr: bool  # A gateway that drops it may also drop the exit status and the end of input.

    def remove_socket(self) -> None:
        if self.socket:
            shutil.rmtree(os.path.dirname(self.socket), ignore_errors=True)


def address_of(settings: dict[str, str]) -> str:
    """It is a part of the id that changes are stored under, so it must be the same in every release."""
    return _digest([settings.get(name) for name in _ADDRESS])[:8]


class Logins:
    """Only the first may prompt, since nobody is there to answer for a later one."""

    def __init__(self, ssh: SshCommand) -> None:
        self._ssh = ssh
        self._token = secrets.token_hex(8)
        self._probe = command_line(["sh", "-c", _PROBE, "sh", self._token])
        self._may_prompt = True
        self._connect_seconds = _SLOW_CONNECT_SECONDS
        self._refusal: tuple[SandboxError, float] | None = None  # And until when it stands.
        self._pause = 0.5

    async def next(self, *, may_share: bool) -> Login:
        settings = await self._ssh.settings()
        try:
            if may_share and (shared := await self._share(settings)):
                return shared
            if self._refusal and time.monotonic() < self._refusal[1]:
                raise SandboxError(ErrorKind.UNAUTHENTICATED, self._refusal[0].message)
            directory = tempfile.mkdtemp(prefix="sandboxmount-ssh-", dir="/tmp")  # A socket's path must be short.
            try:
                return await self._log_in(f"{directory}/s", settings)
            except BaseException:
                shutil.rmtree(directory, ignore_errors=True)
                raise
        finally:
            self._may_prompt = False

    async def _share(self, settings: dict[str, str]) -> Login | None:
        """None unless the user has a connection open, and it answers."""
        if "controlpath" not in settings or (await self._ssh.ask(None, "-Ocheck")).exit_code:
            return None
        probe = self._ssh.start_session(None, self._probe, stdin=False)
        try:
            result = await asyncio.wait_for(collect(probe, _LOG_BYTES), _SHARED_SECONDS)
        except TimeoutError:
            return None
        finally:
            await probe.kill()
        said = (result.stdout + result.stderr).decode(errors="replace")
        return self._describe(None, said, settings, await _known_key(settings))

    async def _log_in(self, socket: str, settings: dict[str, str]) -> Login:
        options = ["-oControlMaster=yes", "-oControlPersist=10", f"-oConnectTimeout={self._connect_seconds}"]
        options += ["-oLogLevel=DEBUG1", "-oFingerprintHash=sha256", *([] if self._may_prompt else [NO_PROMPTS])]
        # Not a pipe, which a jump host's ssh would keep open. It shares our terminal, where its prompts go.
        with tempfile.TemporaryFile() as log:
            login = subprocess.Popen(  # noqa: ASYNC220
                self._ssh.argv(socket, options, self._probe), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            try:
                code = await in_daemon_thread(login.wait)
            finally:
                login.terminate()
            said = os.pread(log.fileno(), _LOG_BYTES, 0).decode(errors="replace")
        self._connect_seconds = _SLOW_CONNECT_SECONDS if _LATE_GREETING in said else _CONNECT_SECONDS
        # ssh names the key before the server can print anything, so only the first such line is to be believed.
        key = re.search(rf"^debug1: Server host (?:key|certificate): \S*?{_KEY}", said, re.MULTILINE)
        if found := self._describe(socket, said, settings, key and (key[1], key[2])):
            self._pause = 0.5
            return found
        raise self._failure(code, said)

    def _describe(
        self, socket: str | None, said: str, settings: dict[str, str], key: tuple[str, str] | None
    ) -> Login | None:
        """None if the probe did not run."""
        if not (found := re.search(rf"{self._token}-machine (.*)\n(?s:.*?){self._token}-boot (.*)\n", said)):
            return None
        users_key = f"{key[0].lower()} {_digest([settings.get('user'), key[1].rstrip(',')])}" if key else None
        name, address, machine = self._ssh.destination, address_of(settings), _digest([self._ssh.host_name, found[1]])
        identity = Identity(name, address, users_key, machine, f"{name}#{address}", _digest([found[2]]))
        return Login(socket, identity, "remote software version OpenSSH" in said, f"{self._token}-stderr" in said)

    def _failure(self, code: int, said: str) -> SandboxError:
        lines = [line for line in map(str.strip, said.splitlines()) if line and not _DETAIL.match(line)]
        last = lines[-1] if lines else f"status {code}"
        if code != _SSH_FAILED:
            return SandboxError(ErrorKind.FAILED, f"ssh could not run a command on {self._ssh.destination}: {last}")
        if not (refusal := next(filter(_REFUSAL.search, lines), None)):
            return SandboxError(ErrorKind.UNREACHABLE, last)
        advice = f"see that `{self._ssh}` logs in with no prompt"
        error = SandboxError(ErrorKind.UNAUTHENTICATED, f"{refusal.rstrip('.')}: {advice}")
        self._refusal, self._pause = (error, time.monotonic() + self._pause), min(2 * self._pause, _LONGEST_PAUSE)
        return error


async def _known_key(settings: dict[str, str]) -> tuple[str, str] | None:
    """A shared connection does not show its key, but ssh checked that against the known hosts."""
    host, port = settings.get("hostname", ""), settings.get("port")
    name = settings.get("hostkeyalias") or (host if port == "22" else f"[{host}]:{port}")
    keys: list[tuple[str, str]] = []
    for file in filter(os.path.isfile, map(os.path.expanduser, settings.get("userknownhostsfile", "").split())):
        with suppress(OSError):
            listed = await collect(Child(["ssh-keygen", "-lF", name, "-f", file], stdin=False), _LOG_BYTES)
            if b": CA" not in listed.stdout:  # An authority's key is the same for many hosts.
                keys += re.findall(rf" {_KEY}", listed.stdout.decode(errors="replace"))
    preferred = min(keys, key=lambda key: _KEY_TYPES.index(key[0].lower()), default=None)
    # With two of a type, one is out of date, and there is no telling which.
    return preferred if preferred and len({key for key in keys if key[0] == preferred[0]}) == 1 else None


def _digest(parts: list[str | None]) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
