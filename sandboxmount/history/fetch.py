"""Whole files. They do not go into the cache, which keeps only what was opened."""

import errno
import math
from collections.abc import Iterator, Mapping

import trio

from sandboxmount.remote import MAX_READ, Chunk, NoAnswer, Stat, os_error
from sandboxmount.vfs import RemoteFile, Sources

Fetched = dict[bytes, Chunk | OSError]

_LANES = 3
_MOST_IN_A_PACK = {True: 500, False: 16}  # By whether one request reads them all.
_TRIES = 3
_COARSEST_TICK_NS = 2 * 10**9


def stamp_of(stat: Stat) -> str:
    return "{} {} {} {} {:o}".format(*stat.version, stat.mode)


async def fetch(sources: Sources, files: Mapping[bytes, Stat], most: int) -> Fetched:
    """Each as it is by now, or EFBIG if that is over `most` bytes. Raises NoAnswer.

    A chunk `is_settled` if any later change must give the file another stamp.
    """
    remote, contents, found = sources.remote, sources.cache.contents, Fetched()
    started_ns, errors = remote.time_ns(), list[NoAnswer]()
    for path, stat in files.items():
        file = RemoteFile(path, stat)
        is_trusted = 0 < stat.size <= MAX_READ and stat.ctime_ns and contents.expiry(file) == math.inf
        if is_trusted and len(data := contents.peek(file, 0, stat.size)) == stat.size:
            found[path] = Chunk(stat, data, True)

    def take(path: bytes, chunk: Chunk) -> None:
        if len(chunk.data) == chunk.stat.size <= most:
            is_old = started_ns - (chunk.stat.ctime_ns or chunk.stat.mtime_ns) > _COARSEST_TICK_NS
            found[path] = chunk._replace(is_settled=is_old if chunk.is_settled is None else chunk.is_settled)

    async def lane() -> None:
        for pack in packs:
            try:
                if len(pack) > 1:
                    await remote.pack(pack, take)
                for path, stat in (each for each in pack if each[0] not in found):
                    try:
                        take(path, await _read_whole(sources, path, stat, most))
                    except NoAnswer:
                        raise
                    except OSError as error:
                        found[path] = error
            except OSError as error:
                errors.append(error if isinstance(error, NoAnswer) else NoAnswer(errno.EIO, str(error)))
                return

    wanted = [each for each in files.items() if each[0] not in found]
    packs = _in_packs(wanted, _MOST_IN_A_PACK[remote.profile.abilities.packs_reads])
    async with trio.open_nursery() as nursery:
        for _ in range(_LANES):
            nursery.start_soon(lane)
    if errors:
        raise errors[0]
    return found


async def _read_whole(sources: Sources, path: bytes, stat: Stat, most: int) -> Chunk:
    for _ in range(_TRIES):
        stat, data, is_settled = await sources.remote.read(path, 0, MAX_READ, stat)
        if stat.size > most:
            raise os_error(errno.EFBIG)
        while len(data) < stat.size:
            more = await sources.remote.read(path, len(data), min(MAX_READ, stat.size - len(data)), stat)
            has_grown = more.stat.identity == stat.identity and more.stat.size > stat.size
            if not (more.data and (has_grown or more.stat.version == stat.version)):
                break
            data, is_settled = data + more.data, is_settled if more.stat.version == stat.version else False
        if len(data) == stat.size:
            return Chunk(stat, data, is_settled)
    raise OSError(errno.EAGAIN, "it keeps changing")


def _in_packs(files: list[tuple[bytes, Stat]], most: int) -> Iterator[list[tuple[bytes, Stat]]]:
    pack: list[tuple[bytes, Stat]] = []
    size = 0
    for path, stat in files:
        if pack and (size + stat.size > MAX_READ or len(pack) == most):
            yield pack
            pack, size = [], 0
        pack.append((path, stat))
        size += stat.size
    yield pack
