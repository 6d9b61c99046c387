"""Finds the sandbox that a source names, and sees that it is running."""

import contextlib
import os
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

import humanfriendly
import trio

from sandboxmount import kit
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.daemon import identities
from sandboxmount.daemon.source import Source
from sandboxmount.kit import providers
from sandboxmount.remote import LateHandle, Patience
from sandboxmount.remote.paths import PATH_MAX

_START_SECONDS = 300
_DELETION_NOTICE = timedelta(hours=1)


async def import_sdk(source: Source) -> None:
    await trio.to_thread.run_sync(providers.preload, source.provider, source.sandbox, abandon_on_cancel=True)


@contextlib.asynccontextmanager
async def open_sandbox(source: Source, timeout: float) -> AsyncIterator[kit.Sandbox]:
    async with kit.Client(source.provider, timeout=timeout) as client:
        yield await _find_sandbox(client, source)


@contextlib.asynccontextmanager
async def open_sandbox_later(source: Source, typed: Source, timeout: float) -> AsyncIterator[LateHandle]:
    """This makes no call. The source must name its sandbox by id."""
    client: kit.Client | None = None
    opening = trio.Lock()

    async def find() -> kit.Sandbox:
        nonlocal client
        async with opening:
            client = client or await stack.enter_async_context(kit.Client(source.provider, timeout=timeout))
        return await identities.get(client, source.sandbox, typed.sandbox)

    async with contextlib.AsyncExitStack() as stack:
        yield LateHandle(find)


async def _find_sandbox(client: kit.Client, source: Source) -> kit.Sandbox:
    if source.needs_no_search:
        try:
            return await identities.get(client, source.sandbox)
        except kit.SandboxError as error:
            if error.kind is not kit.ErrorKind.SANDBOX_NOT_FOUND:
                raise
            missing = error.message
    else:
        missing = f"no {source.provider} sandbox is called {source.sandbox}"
    try:
        found = [each for each in await client.find(source.sandbox) if each.state is not kit.State.GONE]
    except kit.SandboxError as error:
        if error.kind is not kit.ErrorKind.INVALID_ARGUMENT:
            raise
        # The provider cannot look up a name of this form, but its listing may show one.
        listed = [] if source.looks_like_id else await client.list()
        found = [each for each in listed if each.name == source.sandbox and each.state is not kit.State.GONE]
    if not found:
        raise Failure(f"{missing}; `sandboxmount list` shows yours", ExitCode.GONE)
    if len(found) > 1:
        candidates = ", ".join(f"{each.id} ({each.state.value})" for each in found)
        raise Failure(f"several sandboxes are called {source.sandbox}, so use an id: {candidates}", ExitCode.USAGE)
    return await client.get(found[0].id)


async def ensure_running(
    sandbox: kit.Sandbox, *, start: bool, timeout: float, patience: Patience | None = None
) -> None:
    with patience.measuring() if patience else contextlib.nullcontext():
        state = await sandbox.state()
    if state is kit.State.STOPPED and start:
        await sandbox.start(timeout=max(timeout, _START_SECONDS))
        return
    with trio.move_on_after(timeout):
        while state is kit.State.STARTING:
            await trio.sleep(0.5)
            state = await sandbox.state()
    match state:
        case kit.State.STARTING:
            raise Failure(f"the sandbox {sandbox.id} is still starting: try again soon", ExitCode.UNREACHABLE)
        case kit.State.STOPPED:
            raise Failure(f"the sandbox {sandbox.id} is stopped: start it, or mount with --start", ExitCode.STOPPED)
        case kit.State.GONE:
            raise Failure(f"the sandbox {sandbox.id} has been deleted", ExitCode.GONE)


async def absolute_path(sandbox: kit.Sandbox, source: Source) -> str:
    if not source.is_in_home:
        return source.path
    result = await sandbox.run(["sh", "-c", 'cd && [ -n "$HOME" ] && printf %s "$HOME"'], max_output=PATH_MAX)
    if result.exit_code or not result.stdout.startswith(b"/") or b"\0" in result.stdout:
        raise Failure("the sandbox's user has no home directory: give an absolute path", ExitCode.USAGE)
    return os.path.normpath("/" + f"{os.fsdecode(result.stdout)}/{source.path[1:]}".lstrip("/"))


def deletion_warning(sandbox: kit.Sandbox) -> str | None:
    if (deadline := sandbox.traits.deletes_at) is None or (left := deadline - datetime.now(UTC)) > _DELETION_NOTICE:
        return None
    span = humanfriendly.format_timespan(max(0, round(left.total_seconds())), max_units=1)
    return f"the sandbox is due to be deleted in {span}, and its files with it"
