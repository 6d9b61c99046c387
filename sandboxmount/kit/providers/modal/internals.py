"""The two questions that Modal's public API cannot answer. Nothing else reaches into the SDK's internals."""

from typing import Any

import modal
from modal._utils.async_utils import synchronizer
from modal.config import config
from modal_proto import api_pb2

from sandboxmount.kit._types import SandboxSummary, State


async def _inside_sdk(function: Any, argument: object) -> Any:
    """Run on the SDK's own loop, with its inner object in place of the public wrapper."""
    return await synchronizer.create_blocking(function).aio(argument)


async def current_session_id(sandbox: modal.Sandbox) -> str:
    """`poll` cannot tell a paused persistent sandbox from a running one, but its session can."""

    async def ask(inner: Any) -> Any:
        return await inner._impl._get_current_session_id()

    return str(await _inside_sdk(ask, sandbox))


async def list_sandboxes(client: modal.Client) -> list[SandboxSummary]:
    """The request behind `Sandbox.list`, which discards the names."""

    async def ask(inner: Any) -> list[SandboxSummary]:
        from modal.sandbox._impl_v2 import list_page

        found: list[SandboxSummary] = []
        request = api_pb2.SandboxListRequest(environment_name=config.get("environment") or "")
        while page := (await list_page(inner, request)).sandboxes:
            for info in page:
                state = State.GONE if info.task_info.result.status else State.RUNNING
                found.append(SandboxSummary(info.id, info.name or None, state))
            request.before_timestamp = page[-1].created_at
        return found

    return list(await _inside_sdk(ask, client))
