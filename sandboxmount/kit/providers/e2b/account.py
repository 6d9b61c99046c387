"""E2B's control plane. Only `resume` wakes a sandbox or moves its end."""

import re

import httpx
from e2b.api.client.api.sandboxes import (
    delete_sandboxes_sandbox_id,
    get_sandboxes_sandbox_id,
    get_v2_sandboxes,
    post_sandboxes_sandbox_id_pause,
    post_v_2_sandboxes_sandbox_id_connect,
)
from e2b.api.client.models import ConnectSandboxV2, SandboxDetail, SandboxPauseRequest, SandboxState
from e2b.api.client.types import UNSET
from e2b.api.client_async import get_api_client
from e2b.connection_config import ConnectionConfig

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import SandboxSummary, State
from sandboxmount.kit.providers.base import no_such_sandbox
from sandboxmount.kit.providers.e2b.errors import api_errors
from sandboxmount.kit.providers.replies import malformed

STATES = {SandboxState.RUNNING: State.RUNNING, SandboxState.PAUSED: State.STOPPED}

_ID = re.compile("[a-z0-9-]{1,64}")  # The generated client puts an id into its URL as it is.


class Account:
    """It holds nothing to close: the SDK keeps one pool of connections for the whole process."""

    def __init__(self, key: str) -> None:
        if not (key.isascii() and key.isprintable()):  # The error for a bad header would quote it.
            raise SandboxError(ErrorKind.UNAUTHENTICATED, "E2B_API_KEY is wrong: it holds a character that no key has")
        self._key = key
        # The environment is read once, so that a later change to it cannot send this key or a token elsewhere.
        self._environment = ConnectionConfig(debug=False)
        self._client = get_api_client(self.config())
        self._client.get_async_httpx_client().event_hooks["response"].append(_raise_for_status)

    def config(self, sandbox_headers: dict[str, str] | None = None) -> ConnectionConfig:
        """On HTTP/2, output that nobody reads would hold up other calls, and so would one dead connection."""
        return ConnectionConfig(
            api_key=self._key,
            domain=self._environment.domain,
            api_url=self._environment.api_url,
            extra_sandbox_headers=sandbox_headers,
            debug=False,
            request_timeout=0,
            retries=0,
            http_version="1.1",
        )

    def envd_url(self, sandbox: SandboxDetail) -> str:
        return self._environment.get_sandbox_url(sandbox.sandbox_id, sandbox.domain or self._environment.domain)

    async def describe(self, sandbox_id: str) -> SandboxDetail:
        if not _ID.fullmatch(sandbox_id):
            raise no_such_sandbox(sandbox_id)
        with api_errors():
            reply = await get_sandboxes_sandbox_id.asyncio_detailed(sandbox_id, client=self._client)
        if not isinstance(reply.parsed, SandboxDetail):
            raise malformed("reply from E2B")
        return reply.parsed

    async def list_all(self) -> list[SandboxSummary]:
        found: list[SandboxSummary] = []
        token = None
        while True:
            with api_errors():
                reply = await get_v2_sandboxes.asyncio_detailed(
                    client=self._client, state=list(STATES), next_token=token or UNSET
                )
            if not isinstance(reply.parsed, list):
                raise malformed("reply from E2B")
            found += [SandboxSummary(each.sandbox_id, None, STATES[each.state]) for each in reply.parsed]
            if not (token := reply.headers.get("x-next-token")):
                return found

    async def resume(self, sandbox_id: str) -> None:
        with api_errors():
            await post_v_2_sandboxes_sandbox_id_connect.asyncio_detailed(
                sandbox_id, client=self._client, body=ConnectSandboxV2(timeout=UNSET)
            )

    async def pause(self, sandbox_id: str) -> None:
        with api_errors():
            await post_sandboxes_sandbox_id_pause.asyncio_detailed(
                sandbox_id, client=self._client, body=SandboxPauseRequest()
            )

    async def delete(self, sandbox_id: str) -> None:
        with api_errors():
            await delete_sandboxes_sandbox_id.asyncio_detailed(sandbox_id, client=self._client)


async def _raise_for_status(reply: httpx.Response) -> None:
    """The generated client would parse a proxy's error page as JSON, and lose the status."""
    if not reply.is_success:
        await reply.aread()
        reply.raise_for_status()
