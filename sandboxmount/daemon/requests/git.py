"""The requests of `sandboxmount trust`, and of a hook that git starts."""

import base64
import os
import posixpath

from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control.protocol import CHUNK_BYTES, Message
from sandboxmount.daemon.requests.channel import Channel
from sandboxmount.remote import paths
from sandboxmount.wrappers.guard import Guard, Review


class GitRequests:
    """A `path` argument is relative to the mounted directory. Texts go in pieces, since a message has a limit."""

    def __init__(self, guard: Guard, root: bytes) -> None:
        self._guard = guard
        self._root = root

    async def review(self, channel: Channel, path: str) -> None:
        review = await self._review(path)
        for item in (*review.hidden, *review.hooks):
            file = os.fsdecode(paths.join(item.directory, item.name)[1:])
            await channel.send({"file": file, "digest": item.digest, "is_hook": item in review.hooks})
            await _send_text(channel, item.text)

    async def trust(self, _: Channel, path: str, digests: list[str]) -> None:
        review = await self._review(path)
        items = {item.digest: item for item in (*review.hidden, *review.hooks)}
        if items.keys() != set(digests):
            raise Failure("the repository has changed meanwhile, so nothing was trusted: look at it again")
        self._guard.trust(items.values())

    async def revoke(self, _: Channel, path: str) -> int:
        return self._guard.revoke(await self._review(path))

    async def hook(self, channel: Channel, path: str | None) -> Message:
        """`path` is None for a hook that the mount does not hold."""
        text = None if path is None else await self._guard.hook_to_run_here(_from_top(path))
        await _send_text(channel, text or b"")
        return {"root": os.fsdecode(self._root), "runs_here": text is not None}

    async def _review(self, path: str) -> Review:
        if review := await self._guard.review(_from_top(path)):
            return review
        raise Failure("there is no git repository in that directory, or above it in the mount", ExitCode.USAGE)


def _from_top(path: str) -> bytes:
    return os.fsencode(posixpath.normpath("/" + path))


async def _send_text(channel: Channel, text: bytes) -> None:
    for start in range(0, len(text), CHUNK_BYTES):
        await channel.send({"text": base64.b64encode(text[start : start + CHUNK_BYTES]).decode()})
