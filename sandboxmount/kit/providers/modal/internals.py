"""What Modal's public API cannot do. No other module imports the SDK's internals."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from modal._utils.async_utils import synchronizer
from modal.config import config
from modal_proto import api_pb2

from sandboxmount.kit._types import SandboxSummary, State

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])


def inside_sdk(function: F) -> F:
    """Run on the SDK's own loop, where its objects arrive unwrapped: their methods are awaited without `.aio`."""
    return cast(F, synchronizer.create_blocking(function).aio)


@inside_sdk
async def current_session_id(sandbox: Any) -> str:
    """`poll` cannot tell a paused persistent sandbox from a running one, but its session can."""
    return str(await sandbox._impl._get_current_session_id())


@inside_sdk
async def list_sandboxes(client: Any) -> list[SandboxSummary]:
    """The request behind `Sandbox.list`, which discards the names."""
    from modal.sandbox._impl_v2 import list_page  # Here, so that its moving breaks only this call.

    found = []
    request = api_pb2.SandboxListRequest(environment_name=config.get("environment") or "")
    while page := (await list_page(client, request)).sandboxes:
        for info in page:
            state = State.GONE if info.task_info.result.status else State.RUNNING
            found.append(SandboxSummary(info.id, info.name or None, state))
        request.before_timestamp = page[-1].created_at
    return found
