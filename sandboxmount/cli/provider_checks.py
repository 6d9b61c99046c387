"""Checks that a provider behaves as a mount expects. Each works in an empty directory of the sandbox."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio

from sandboxmount import kit

_EVERY_BYTE = bytes(range(256)) * 1024
_ODD_NAME = ".a b%20'\"$#?+é"
_INPUT_SECONDS = 20
# If the link is cut, not every provider ends the input.
_TAKE_INPUT = "exec $(command -v timeout >/dev/null && echo timeout 60) cat >f"


class Check(NamedTuple):
    claim: str
    holds: Callable[[kit.Sandbox, str], Awaitable[bool]]


async def _round_trip(sandbox: kit.Sandbox, directory: str) -> bool:
    for data in (_EVERY_BYTE, b"short", b""):
        await sandbox.filesystem.write_file(f"{directory}/f", data)
        if await sandbox.filesystem.read_file(f"{directory}/f") != data:
            return False
    return True


async def _listing(sandbox: kit.Sandbox, directory: str) -> bool:
    await sandbox.filesystem.write_file(f"{directory}/{_ODD_NAME}", b"abc")
    entries = await sandbox.filesystem.list_directory(directory)
    return [(each.name, each.size, None in (each.permissions, each.modified_at)) for each in entries] == [
        (_ODD_NAME, 3, False)
    ]


async def _missing(sandbox: kit.Sandbox, directory: str) -> bool:
    return await _error_kind(sandbox.filesystem.stat(f"{directory}/absent")) is kit.ErrorKind.NOT_FOUND


async def _removal(sandbox: kit.Sandbox, directory: str) -> bool:
    await sandbox.filesystem.write_file(f"{directory}/f", b"x")
    return await _error_kind(sandbox.filesystem.remove(directory)) is kit.ErrorKind.NOT_EMPTY


async def _output(sandbox: kit.Sandbox, directory: str) -> bool:
    await sandbox.filesystem.write_file(f"{directory}/f", _EVERY_BYTE)
    result = await sandbox.run(["sh", "-c", 'cat f; printf %s "$1" >&2; exit 7', "sh", _ODD_NAME], cwd=directory)
    return result == kit.RunResult(7, _EVERY_BYTE, _ODD_NAME.encode())


async def _input(sandbox: kit.Sandbox, directory: str) -> bool:
    with trio.move_on_after(_INPUT_SECONDS):
        async with sandbox.spawn(["sh", "-c", _TAKE_INPUT], cwd=directory) as process:
            await process.send(_EVERY_BYTE)
            await process.close_stdin()
            await process.wait()
        return await sandbox.filesystem.read_file(f"{directory}/f") == _EVERY_BYTE
    return False


async def _one_user(sandbox: kit.Sandbox, directory: str) -> bool:
    await sandbox.filesystem.write_file(f"{directory}/f", b"x")
    return (await sandbox.run(["sh", "-c", "test -O f"], cwd=directory)).exit_code == 0


async def _symlink(sandbox: kit.Sandbox, directory: str) -> bool:
    await sandbox.run(["ln", "-s", ".", "link"], cwd=directory)
    described = [
        await sandbox.filesystem.stat(f"{directory}/link"),
        *await sandbox.filesystem.list_directory(directory),
    ]
    return [each.type for each in described] == [kit.FileType.SYMLINK] * 2


async def _in_place(sandbox: kit.Sandbox, directory: str) -> bool:
    await sandbox.run(["sh", "-c", "echo old >f && chmod 741 f && ln f twin"], cwd=directory)
    await sandbox.filesystem.write_file(f"{directory}/f", b"new")
    kept_mode = (await sandbox.filesystem.stat(f"{directory}/f")).permissions == 0o741
    return kept_mode and await sandbox.filesystem.read_file(f"{directory}/twin") == b"new"


async def _error_kind(call: Awaitable[object]) -> kit.ErrorKind | None:
    try:
        await call
    except kit.SandboxError as error:
        return error.kind
    return None


OF_FILES = [
    Check("files come back exactly as written", _round_trip),
    Check("listings give odd and hidden names, sizes, modes and times", _listing),
    Check("a missing file is told from an outage", _missing),
]
OF_COMMANDS = [
    Check("a directory that is not empty is not removed", _removal),
    Check("a command's arguments, output and exit status are exact", _output),
    Check("a command's input is exact", _input),
    Check("file calls and commands run as one user", _one_user),
    Check("a symlink is described, not followed", _symlink),
    Check("an overwrite keeps the mode and hard links", _in_place),
]
