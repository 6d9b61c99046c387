"""Several listings or small files at once, one call each."""

from collections.abc import Sequence
from contextlib import suppress

import trio

from sandboxmount.kit import SandboxError
from sandboxmount.remote import paths
from sandboxmount.remote.concurrency import background
from sandboxmount.remote.direct.files import Files
from sandboxmount.remote.direct.reads import read_unchanged
from sandboxmount.remote.model import Chunk, Stat
from sandboxmount.remote.transport import MAX_READ, OnFile, OnListing

_EXTRA_LISTINGS = 7
_PACKED_FILES = 16


async def scan(files: Files, directories: Sequence[bytes], budget: int, found: OnListing) -> None:
    first = directories[0]
    others = (path for path in dict.fromkeys(directories) if not (paths.within(first, path) or paths.is_pseudo(path)))
    extras = list(others)[: _EXTRA_LISTINGS if budget > 0 else 0]
    settled = {path: trio.Event() for path in (first, *extras)}

    async def list_extra(path: bytes) -> None:
        nonlocal budget
        entries = None
        with suppress(OSError, SandboxError):
            entries = await files.list(path, bulk=True)
        for earlier in (first, *paths.ancestors(path)):
            if earlier in settled:
                await settled[earlier].wait()
        if entries is not None and budget > 0:
            budget -= len(entries)
            found(path, entries)
        settled[path].set()

    async with background() as nursery:
        for path in extras:
            nursery.start_soon(list_extra, path)
        entries = await files.list(first)
        budget -= len(entries)
        found(first, entries)
        settled[first].set()
        for path in extras if budget > 0 else ():
            await settled[path].wait()


async def pack(files: Files, wanted: Sequence[tuple[bytes, Stat]], found: OnFile) -> None:
    small = [(path, stat) for path, stat in wanted if stat.is_file and stat.size <= MAX_READ]
    small = [(path, stat) for path, stat in small if not paths.is_pseudo(path)]
    arrivals = {path: trio.Event() for path, _ in small[:_PACKED_FILES]}
    results: dict[bytes, Chunk | SandboxError | None] = {}

    async def fetch(path: bytes, expected: Stat) -> None:
        try:
            results[path] = await read_unchanged(files, path, expected, bulk=True)
        except OSError:
            results[path] = None
        except SandboxError as error:
            results[path] = error
        arrivals[path].set()

    async with background() as nursery:
        for path, expected in dict(small[:_PACKED_FILES]).items():
            nursery.start_soon(fetch, path, expected)
        for path, arrival in arrivals.items():
            await arrival.wait()
            if isinstance(result := results.pop(path), SandboxError):
                raise result
            if result is not None:
                found(path, result)
