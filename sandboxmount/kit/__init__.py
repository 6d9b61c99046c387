"""One trio API for the files and processes of cloud sandboxes, ssh hosts, containers and this machine.

    async with kit.Client("daytona") as client:
        sandbox = await client.get("sbx_…")
        print(await sandbox.filesystem.read_file("/etc/os-release"))

A call goes: argument checks, the handle's gate, the bridge to an asyncio thread, a provider, its SDK.
Importing this package imports no SDK and starts no thread.
"""

from sandboxmount.kit._client import Client
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._filesystem import Filesystem
from sandboxmount.kit._port import PortStream
from sandboxmount.kit._process import Process
from sandboxmount.kit._sandbox import Sandbox
from sandboxmount.kit._types import (
    EventKind,
    FileInfo,
    FileType,
    Identity,
    Output,
    RunResult,
    SandboxSummary,
    State,
    Terminal,
    Traits,
    WatchEvent,
)
from sandboxmount.kit._watch import Watch
from sandboxmount.kit.providers import PROVIDERS

__all__ = [
    "PROVIDERS",
    "Client",
    "ErrorKind",
    "EventKind",
    "FileInfo",
    "FileType",
    "Filesystem",
    "Identity",
    "Output",
    "PortStream",
    "Process",
    "RunResult",
    "Sandbox",
    "SandboxError",
    "SandboxSummary",
    "State",
    "Terminal",
    "Traits",
    "Watch",
    "WatchEvent",
]
