"""The SDK's object for one sandbox, replaced when it may be stuck."""

import asyncio
import contextlib
from collections.abc import Iterator

from daytona import v2 as sdk
from daytona.v2.daytona import AsyncDaytona


class Handle:
    """Every call on an SDK object joins one request for a token, which has no deadline and survives cancelling.

    If that request is never answered, the object is useless. So after a cancelled call, `refresh` gets a new one.
    """

    def __init__(self, client: AsyncDaytona, sandbox: sdk.AsyncSandbox) -> None:
        self.current = sandbox
        self._client = client
        self._may_be_stuck = False

    @contextlib.contextmanager
    def use(self) -> Iterator[sdk.AsyncSandbox]:
        try:
            yield self.current
        except asyncio.CancelledError:
            self._may_be_stuck = True
            raise

    async def refresh(self) -> None:
        """Either way, this is the same one request to the control plane."""
        if self._may_be_stuck:
            self.current = await self._client.get(self.current.id)
            self._may_be_stuck = False
        else:
            await self.current.refresh_data()
