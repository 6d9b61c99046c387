"""Finds what is listening in the sandbox. Not every provider has a call for that, so this reads /proc."""

import ipaddress
import re
from typing import NamedTuple

from sandboxmount import kit

_SURVEY = "grep -h ' 0A ' /proc/net/tcp /proc/net/tcp6; command -v python3 >/dev/null"
_REPLY_BYTES = 4 << 20
_LISTENING = re.compile(
    rb"^ *\d+: ([0-9A-F]{8}|[0-9A-F]{32}):([0-9A-F]{4}) \S+ 0A(?: +\S+){5} +(\d{1,20})", re.MULTILINE
)


class Listener(NamedTuple):
    port: int
    address: str
    inode: int


class Survey(NamedTuple):
    listeners: list[Listener]
    has_python: bool


async def survey(sandbox: kit.Sandbox) -> Survey:
    result = await sandbox.run(["sh", "-c", _SURVEY], max_output=_REPLY_BYTES)
    return Survey(parse(result.stdout), result.exit_code == 0)


def parse(table: bytes) -> list[Listener]:
    found = _LISTENING.findall(table)
    return sorted(Listener(int(port, 16), _address(address), int(inode)) for address, port, inode in found)


def _address(digits: bytes) -> str:
    """The kernel prints each 32-bit word in its own byte order, which is taken to be little-endian."""
    raw = bytes.fromhex(digits.decode())
    return str(ipaddress.ip_address(b"".join(raw[start : start + 4][::-1] for start in range(0, len(raw), 4))))
