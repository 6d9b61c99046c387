"""Whatever one process does by itself, it never saves over a version that it has not seen."""

import os
import random

import pytest
import trio
import trio.lowlevel

from sandboxmount.remote import RENAME_EXCHANGE
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.editors import editor_on
from tests.harness.errnos import errno_of
from tests.harness.trees import make_files

NAMES = ["a", "b", "d/a", "e/a"]
SEEDS = range(int(os.environ.get("SANDBOXMOUNT_SEEDS", "4")))


@pytest.mark.parametrize("write_back", [False, True], ids=["waiting", "write-back"])
@pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])
@pytest.mark.parametrize("seed", SEEDS)
async def test_random_calls_leave_no_copy(seed, direct, write_back, tmp_path, autojump_clock):
    async def keep_open(path):
        files.append(await editor.open(path, rng.choice([os.O_RDWR, os.O_WRONLY]) | flags()))

    async def pause():
        await trio.sleep(2)

    def flags():
        return rng.choice([0, os.O_CREAT]) | rng.choice([0, os.O_TRUNC, os.O_APPEND])

    def text():
        return b"x" * rng.randrange(1, 20)

    box, rng, files, history = memory.Box(rtt=0.001), random.Random(seed), [], []
    make_files(box.files, *NAMES)
    calls = {
        "read": lambda one, _: editor.read_file(one),
        "write": lambda one, _: editor.write_file(one, text(), flags()),
        "open": lambda one, _: keep_open(one),
        "truncate": lambda one, _: editor.truncate(one, rng.randrange(9)),
        "utime": lambda one, _: editor.set(one, mtime_ns=rng.randrange(10**9) * 10**9),
        "unlink": lambda one, _: editor.unlink(one),
        "rename": lambda one, other: editor.rename(one, other, rng.choice([0, 0 if direct else RENAME_EXCHANGE])),
        "link": lambda one, other: editor.read_file(one) if direct else editor.link(one, other),
        "swap": lambda *_: pause() if direct else editor.rename("d", "e", RENAME_EXCHANGE),
        "pause": lambda *_: pause(),
        "fread": lambda *_: editor.read(rng.choice(files), 0, 20),
        "fwrite": lambda *_: editor.write(rng.choice(files), rng.choice([0, 5]), text()),
        "ftruncate": lambda *_: editor.fset(rng.choice(files), size=rng.randrange(9)),
        "close": lambda *_: editor.close(files.pop(0)),
    }
    async with unmounted(box, tmp_path, direct=direct, write_back=write_back) as drive:
        editor = editor_on(drive)
        for _ in range(150):
            history.append((name := rng.choice(list(calls)), *rng.sample(NAMES, 2)))
            if files or name not in ("fread", "fwrite", "ftruncate", "close"):
                await errno_of(calls[name](*history[-1][1:]))
            assert not drive.fs.status().replaced, history
        for file in files:
            await editor.close(file)
        await drive.fs.sync()
        assert not drive.fs.status().replaced, history


async def test_reading_a_file_that_it_has_replaced_leaves_no_copy(box, tmp_path, autojump_clock):
    make_files(box.files, "f")
    async with unmounted(box, tmp_path) as drive:
        editor = editor_on(drive)
        async with editor.opened("f") as old:
            await editor.write_file("new", b"second")
            await editor.rename("new", "f")
            assert await editor.read(old, 0, 10) == b"f"
        await editor.write_file("f", b"third")
    assert box.files.contents() == {"f": b"third"}
