"""Followers that run in the background, and keep what they report as text."""

import contextlib
import os

import trio

from sandboxmount.remote import background

MOMENT = 0.2  # Time enough for a hint and a listing, and too short for a poll.


class Heard:
    def __init__(self, follower):
        self.follower = follower
        self.events, self.gaps, self.batches = [], [], []

    async def after(self, seconds=MOMENT):
        await trio.sleep(seconds)
        events, self.events = self.events, []
        return events

    def add(self, event, top, suffix=""):
        names = (os.fsdecode(os.path.relpath(path, top)) for path in (event.old_path, event.path) if path)
        self.events.append(" ".join([event.kind, *names]) + suffix)


@contextlib.asynccontextmanager
async def following_subtree(drive, directory=""):
    """Events are such as "created d/f" and "renamed old new"."""

    async def listen():
        while True:
            heard.batches.append(await follower.receive())
            heard.gaps += follower.take_gaps()
            for event in heard.batches[-1]:
                heard.add(event, top)

    top = os.path.normpath(os.path.join(drive.fs.root, os.fsencode(directory)))
    with await drive.fs.follow_subtree(top) as follower:
        async with background() as nursery:
            heard = Heard(follower)
            nursery.start_soon(listen)
            await trio.sleep(5)  # The provider's watch has begun by then, and the listings are made under it.
            assert follower.is_ready
            yield heard


@contextlib.asynccontextmanager
async def following_inodes(drive, *paths, settle=5):
    """An event ends in " (gone PATH)" for each watched inode that comes with it."""

    async def listen():
        while True:
            for event, gone in await follower.receive():
                heard.add(event, b"/", "".join(f" (gone {os.fsdecode(path[1:])})" for path in sorted(gone)))

    async def find_watches():
        while True:
            follower.watch(heard.inos, 5)
            await trio.sleep(1)

    async with contextlib.AsyncExitStack() as stack:
        inos = [await stack.enter_async_context(drive.inode(path)) for path in paths]
        heard = Heard(follower := stack.enter_context(drive.fs.follow_inodes()))
        heard.inos = inos
        async with background() as nursery:
            nursery.start_soon(listen)
            nursery.start_soon(find_watches)
            await trio.sleep(settle)
            yield heard
