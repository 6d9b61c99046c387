"""Small helpers that use only Kit, so that they work on a real sandbox too."""

import contextlib

import pytest
import trio

from sandboxmount import kit


@contextlib.contextmanager
def fails(kind, **attributes):
    with pytest.raises(kit.SandboxError) as caught:
        yield caught
    assert caught.value.kind is kind, str(caught.value)
    assert {name: getattr(caught.value, name) for name in attributes} == attributes


async def shell(sandbox, directory, script):
    result = await sandbox.run(["sh", "-ec", script], cwd=directory)
    assert result.exit_code == 0, result.stderr
    return result.stdout


async def eventually(condition):
    """Polls, for what happens in another process."""
    with trio.fail_after(20):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.01)


async def exists(sandbox, path):
    try:
        await sandbox.filesystem.stat(path)
    except kit.SandboxError as error:
        if error.kind is not kit.ErrorKind.NOT_FOUND:
            raise
        return False
    return True


async def until_exists(sandbox, path):
    with trio.fail_after(20):
        while not await exists(sandbox, path):  # noqa: ASYNC110
            await trio.sleep(0.01)
