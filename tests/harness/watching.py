"""Bringing an unmounted filesystem under a watch, and waiting for what its events show."""

import trio

from tests.harness.waiting import until

NEVER = 600  # As a `ttl`, it leaves events as the only way for a change to show.


async def watched(drive, *directories):
    """Wait for the watch on the root, and leave the root and these directories listed under it."""

    async def is_live():
        await drive.listdir()
        return drive.fs.status().freshness == "live"

    await until(is_live)
    drive.fs.refresh(drive.fs.root)
    for directory in ("", *directories):
        await drive.listdir(directory)
    await trio.sleep(0.1)  # Our script watches a directory once it has been listed.


async def shows(drive, directory, name, seconds=10):
    async def is_listed():
        return name in await drive.listdir(directory)

    await until(is_listed, seconds)
