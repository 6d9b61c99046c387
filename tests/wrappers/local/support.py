"""The wrapper, unmounted, over a sandbox in memory."""

import contextlib
import os

from sandboxmount.remote import background
from sandboxmount.wrappers.local import LocalDirectories
from tests.harness.driver import Driver, unmounted

NAMES = frozenset({b".venv", b"node_modules"})


@contextlib.asynccontextmanager
async def with_local(box, state, directory="", **settings):
    """The store is `state`/store. Leaving fails if a descriptor of anything in it is still open."""
    (store := state / "store").mkdir(exist_ok=True)
    async with unmounted(box, state, directory, local_names=NAMES, **settings) as inner, background() as nursery:

        def refresh(path):
            inner.fs.refresh(inner.fs.root + path)

        raw = settings.get("raw_symlinks", False)
        yield Driver(LocalDirectories(inner.fs, NAMES, store, nursery, raw_symlinks=raw, refresh=refresh))
        await inner.fs.sync()
        assert inner.fs.status().inodes == 1, "a reference to one of the sandbox's inodes was not given back"
    assert open_in(store) == []


def open_in(store):
    targets = []
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(f"/proc/self/fd/{descriptor}"))
    return [target for target in targets if target.startswith(str(store))]


def stored(state):
    """Every path in the store."""
    return sorted(str(path.relative_to(state / "store")) for path in (state / "store").rglob("*"))


async def put(drive, path, data=b"ours"):
    """Write a file through the wrapper, and make the directories above it."""
    *directories, _ = path.split("/")
    for count in range(1, len(directories) + 1):
        with contextlib.suppress(FileExistsError):
            await drive.mkdir("/".join(directories[:count]))
    await drive.write_file(path, data)
