"""What Modal's public API cannot do. No other module imports the SDK's internals."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, TypeVar, cast

from modal._utils.async_utils import synchronizer
from modal.config import config
from modal_proto import api_pb2

from sandboxmount.kit._types import SandboxSummary, State
from sandboxmount.kit.providers.replies import time_or_none
from sandboxmount.kit.providers.tasks import all_of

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
    found = []
    request = api_pb2.SandboxListRequest(environment_name=_environment())
    while page := await _list_page(client, request):
        for info in page:
            state = State.GONE if info.task_info.result.status else State.RUNNING
            found.append(SandboxSummary(info.id, info.name or None, state))
        request.before_timestamp = page[-1].created_at
    return found


@inside_sdk
async def deletion_time(client: Any, sandbox_id: str) -> datetime | None:
    """Only the listing has a sandbox's time limit. Its first page has the newest sandboxes."""
    for info in await _list_page(client, api_pb2.SandboxListRequest(environment_name=_environment())):
        if info.id == sandbox_id and info.timeout_secs:
            return time_or_none((info.task_info.started_at or info.created_at) + info.timeout_secs)
    return None


@inside_sdk
async def persistent_ids(client: Any) -> list[str]:
    """Only an app's own listing has `sx-` sandboxes."""
    from modal.sandbox._sandbox import _Sandbox

    async def in_app(app_id: str) -> list[str]:
        return [each.object_id async for each in _Sandbox.list(app_id=app_id, client=client)]

    apps = (await client._stub.AppList(api_pb2.AppListRequest(environment_name=_environment()))).apps
    listings = await all_of(*(in_app(app.app_id) for app in apps if not app.stopped_at))
    return [each for listing in listings for each in listing if each.startswith("sx-")]


async def _list_page(client: Any, request: api_pb2.SandboxListRequest) -> list[api_pb2.SandboxInfo]:
    from modal.sandbox._impl_v2 import list_page  # Here, so that its moving breaks only the calls that need it.

    return list((await list_page(client, request)).sandboxes)


def _environment() -> str:
    return str(config.get("environment") or "")
