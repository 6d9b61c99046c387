"""A file's bytes as shown: what we have written, over what the sandbox has."""

import contextlib
import errno

import trio

from sandboxmount.remote import MAX_READ, Remote, os_error, paths
from sandboxmount.vfs.content_cache import ContentCache
from sandboxmount.vfs.fetches import Fetches
from sandboxmount.vfs.layers import Extent, Layer
from sandboxmount.vfs.listing_cache import ListingCache
from sandboxmount.vfs.node import Fate, Handle, Node
from sandboxmount.vfs.packs import SMALL, Packs
from sandboxmount.vfs.readings import Readings
from sandboxmount.vfs.view import View

_SEQUENCE_SLACK = 1 << 20  # The kernel's own read-ahead arrives a little out of order.
_SHORTEST_STREAK = 128 << 10
_JUST_SEEN = 0.25
_TRIES = 3  # A slow fetch can be overtaken by news of a later version.


class Reader:
    def __init__(
        self,
        remote: Remote,
        view: View,
        listings: ListingCache,
        contents: ContentCache,
        fetches: Fetches,
        packs: Packs,
        readings: Readings,
    ) -> None:
        self._remote = remote
        self._view = view
        self._listings = listings
        self._contents = contents
        self._fetches = fetches
        self._packs = packs
        self._readings = readings

    async def prepare(self, node: Node, path: bytes) -> None:
        """At open: see that the size that is shown belongs with the bytes that will be read."""
        await self._readings.wait(node, lambda: node.is_doubtful or self._may_move_under_reader(node))
        self._fetches.drop_if_doubtful(node)
        size = node.known.size
        if node.is_busy or size == 0:
            return
        if size <= SMALL:
            self._packs.note_open(path)
            for _ in range(_TRIES):
                if self._fetches.holds(node) or node.is_busy or node.known.size > SMALL:
                    break
                await self._fetch_whole(node, path)
        elif not self._fetches.holds(node):
            if node.fate is Fate.LOST:
                raise os_error(errno.ESTALE)
            trusted_until = max(
                node.seen_at + _JUST_SEEN, self._listings.watched_until(paths.parent(path), node.seen_at)
            )
            if trusted_until < trio.current_time():
                await self._view.confirm(node)

    async def read(self, handle: Handle, offset: int, length: int) -> bytes:
        node = handle.node
        if handle.is_pseudo and not node.is_busy:
            return await self._read_pseudo(handle, offset, length)
        if offset < node.stat.size and node.known.size > SMALL and not _is_local(node):
            is_next = -_SEQUENCE_SLACK <= offset - handle.position <= min(handle.streak, _SEQUENCE_SLACK)
            handle.streak = length + (handle.streak if is_next else 0)
            handle.position = max(handle.position, offset + length) if is_next else offset + length
            if handle.streak >= _SHORTEST_STREAK:
                self._fetches.read_ahead(node, offset, handle.streak)
        return await self._read(node, offset, offset + length)

    def held(self, node: Node) -> bytes | None:
        """All of it, if that takes no round trip."""
        buffer, gaps = _overlay(node, 0, node.stat.size)
        for start, stop in gaps:
            if (data := self._fetches.held(node, start, stop)) is None:
                return None
            buffer[start : start + len(data)] = data
        return bytes(buffer)

    async def preserve(self, node: Node) -> Layer | None:
        """Copy an open file that is about to lose its name. Without a copy, what is not cached gives ESTALE."""
        size = node.stat.size
        if node.aliases or size > self._contents.limit or not _has_readers(node):
            return None
        copy = Layer(None, size, keep=0)
        with contextlib.suppress(OSError):
            copy.descriptor = self._contents.nameless_file()
            for start in range(0, size, MAX_READ):
                if not _has_readers(node):
                    raise os_error(errno.ECANCELED)
                if not _is_local(node):
                    self._fetches.read_ahead(node, start, start)
                copy.write(start, await self._read(node, start, start + MAX_READ))
            if _has_readers(node):
                node.layers += (copy,)
                return copy
        copy.close()
        return None

    def _may_move_under_reader(self, node: Node) -> bool:
        """Its bytes came by another way while an open was fetching them, and that fetch may bring a newer version."""
        return self._readings.is_fetching(node) and self._fetches.holds(node)

    async def _fetch_whole(self, node: Node, path: bytes) -> None:
        with self._readings.fetching(node):
            if node.is_at(path):
                await self._packs.bring(node, path)
            if not self._fetches.holds(node):
                await self._fetches.read(node, 0, SMALL)

    async def _read(self, node: Node, start: int, stop: int) -> bytes:
        if not (node.draft or node.layers):
            return await self._fetches.read(node, start, stop)
        buffer, gaps = _overlay(node, start, min(stop, node.stat.size))
        for first, last in gaps:
            data = await self._fetches.read(node, first, last)
            buffer[first - start : first - start + len(data)] = data
        return bytes(buffer)

    async def _read_pseudo(self, handle: Handle, offset: int, length: int) -> bytes:
        node = handle.node
        if handle.snapshot is None or offset == 0:
            path = await self._view.locate(node)
            handle.snapshot = (await self._remote.read(path, 0, MAX_READ, node.stat)).data
        if offset < MAX_READ or len(handle.snapshot) < MAX_READ:
            return handle.snapshot[offset : offset + length]
        return (await self._remote.read(await self._view.locate(node), offset, length, node.stat)).data


def unwritten(node: Node) -> list[Extent]:
    """The ranges where the sandbox's file shows through all of the layers."""
    gaps = [(0, node.stat.size)]
    for layer in reversed(_stack(node)):
        gaps = layer.gaps_in(gaps)
    return gaps


def _stack(node: Node) -> tuple[Layer, ...]:
    return (*node.layers, node.draft.layer) if node.draft else node.layers


def _is_local(node: Node) -> bool:
    return any(layer.is_whole for layer in _stack(node))


def _has_readers(node: Node) -> bool:
    return any(handle.is_reader for handle in node.handles)


def _overlay(node: Node, start: int, stop: int) -> tuple[bytearray, list[Extent]]:
    """What the layers hold of a range, and the gaps in it. Done in one go, since delivery removes layers."""
    buffer, gaps = bytearray(max(0, stop - start)), [(start, stop)] if start < stop else []
    for layer in reversed(_stack(node)):
        gaps = layer.fill(buffer, start, gaps)
    return buffer, gaps
