"""Helpers for the tests of the cache on disk, and of pins."""

import contextlib
import os
import random

import trio

from sandboxmount import vfs
from sandboxmount.remote import Version
from tests.harness.driver import unmounted

KIB, MIB = 1 << 10, 1 << 20


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def key(number):
    return b"file", Version(number, 1, 1, 1)


def open_store(state, source="memory:box:/workspace", limit=MIB):
    return vfs.Store(vfs.CacheDirectory(state / "cache"), source, limit)


def put(store, number, size):
    store.contents.put(key(number), b"/%d" % number, 0, noise(number, size), outlasts_mount=True)


def get(store, number, size):
    return store.contents.read(key(number), 0, size, trusted_only=True)


def holds(store, number, size):
    return get(store, number, size) == noise(number, size)


def cache_files(state):
    return sorted(path for path in (state / "cache").rglob("*") if path.is_file() and path.name != "CACHEDIR.TAG")


def size_on_disk(state):
    return sum(path.stat().st_size for path in cache_files(state))


def open_descriptors(state):
    """What this process has open below the directory."""
    targets = []
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(f"/proc/self/fd/{number}"))
    return [target for target in targets if target.startswith(str(state))]


def fetched(box):
    """The names of the files whose bytes were asked for since this was last called."""
    names = {name for call in box.network.made("read", "pack") for name in call.names}
    box.network.calls.clear()
    return names


async def put_old_files(box, files):
    """They are then old enough for a later mount to go by their versions."""
    for name, data in files.items():
        (box.files / name).put(data)
    await trio.sleep(10)


async def read_all(drive, names):
    return {name: await drive.read_file(name) for name in names}


@contextlib.asynccontextmanager
async def offline(box, state, **settings):
    """A mount that starts with no link."""
    with box.down():
        async with unmounted(box, state, offline=True, write_back=True, late=True, **settings) as drive:
            yield drive
