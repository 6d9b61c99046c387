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


async def drain(process):
    streams = {"stdout": bytearray(), "stderr": bytearray()}
    async for output in process:
        streams[output.stream] += output.data
    return kit.RunResult(await process.wait(), bytes(streams["stdout"]), bytes(streams["stderr"]))


async def read_until(process, text):
    """Everything that came, up to the end of the piece that completes `text`."""
    seen = b""
    with trio.move_on_after(60):
        while text not in seen and (output := await process.receive()):
            seen += output.data
    assert text in seen, seen[-500:]
    return seen


async def until_ended(sandbox, pid):
    is_running = f"grep -q '^State:.[^Z]' /proc/{pid:d}/status"
    with trio.fail_after(30):
        while (await sandbox.run(["sh", "-c", is_running])).exit_code == 0:  # noqa: ASYNC110
            await trio.sleep(0.1)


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
