"""E2B, through the generated clients of its SDK. It needs the `e2b` extra.

The SDK's own calls do not suit a mount: `connect` resumes a sandbox and lengthens its life, a failed command is
followed by a health probe that can resume it too, output is decoded as text, and the file calls run as root.
So this is a sandbox in which we only start commands. Each file imports only those on the lines below it:

    backend   A sandbox's lifecycle, and its launchers
    files     Makes a write end when its input stops coming
    process   One command, on the process calls of envd, the server in the sandbox
    envd      Reaches envd without waking the sandbox
    account   The control plane
    errors    The SDK's errors as Kit's
"""

import importlib
import os
from typing import TYPE_CHECKING

from sandboxmount.kit._errors import ErrorKind
from sandboxmount.kit._types import SandboxSummary
from sandboxmount.kit.providers.base import Backend, Provider, not_set_up

if TYPE_CHECKING:
    from sandboxmount.kit.providers.e2b.account import Account


class E2BProvider(Provider):
    _account: "Account"

    def __init__(self) -> None:
        self._key = os.environ.get("E2B_API_KEY", "").strip()
        if self._key:  # Someone with no account should not wait for the SDK to load at each `list`.
            importlib.import_module(f"{__name__}.backend")

    async def open(self) -> None:
        if not self._key:
            raise not_set_up(ErrorKind.UNAUTHENTICATED, "no E2B credentials: set E2B_API_KEY")
        from sandboxmount.kit.providers.e2b.account import Account

        self._account = Account(self._key)

    async def get(self, sandbox_id: str) -> Backend:
        from sandboxmount.kit.providers.e2b.backend import E2BBackend

        return E2BBackend(self._account, await self._account.describe(sandbox_id))

    async def list_all(self) -> list[SandboxSummary]:
        return await self._account.list_all()

    async def find(self, name: str) -> list[SandboxSummary]:
        """Its sandboxes have no names."""
        return []
