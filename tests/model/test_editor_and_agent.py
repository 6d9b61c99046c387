"""An editor and an agent take random turns on the same files. No version that either saved vanishes unread.

Every version has its own text. One may vanish if the side that destroyed it had read it, or had written it. The agent
always reads a file before it writes, since the mount has no say in what it does.
"""

import errno
import itertools
import os
import random

import pytest
import trio

from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.editors import SAVES, SAVES_IN_STEPS, editor_on, moving_aside, other_program_on
from tests.harness.errnos import errno_of

NAMES = ("a", "b")
TURNS = 60
SEEDS = range(int(os.environ.get("SANDBOXMOUNT_SEEDS", "4")))


class Turns:
    def __init__(self, box, rng, saves):
        self.box, self.rng, self.saves = box, rng, saves
        self.numbers = itertools.count()
        self.saved, self.may_vanish = set(), set()
        self.buffers = {}  # What the editor last read or saved in each file.

    def new_text(self, author):
        """Lengths repeat, so that versions often differ only in their times."""
        return b"%s %04d" % (author, next(self.numbers)) + b"." * self.rng.randrange(2)

    async def agent(self):
        for _ in range(TURNS):
            await self.pause()
            file, text = self.box.files / self.rng.choice(NAMES), self.new_text(b"agent ")
            if file.exists():  # The editor may have moved it aside.
                self.may_vanish.add(file.read_bytes())
            self.saved.add(text)
            way = self.rng.choice(["in place", "rename", "remake"])
            if way == "remake" and file.exists():
                file.unlink()
            (file.replace_with if way == "rename" else file.write_bytes)(text)

    async def editor(self, drive):
        editor, onlooker = editor_on(drive), other_program_on(drive)
        for _ in range(TURNS):
            await self.pause()
            name, action = self.rng.choice(NAMES), self.rng.choice(["read", "look", "save", "save"])
            if action == "look":
                await errno_of(onlooker.read_file(name))
            elif action == "read" or name not in self.buffers:
                await errno_of(self.read(editor, name))
            else:
                await self.save(editor, name)

    async def read(self, editor, name):
        self.buffers[name] = await editor.read_file(name)
        self.may_vanish.add(self.buffers[name])

    async def save(self, editor, name):
        text = self.new_text(b"editor")
        error = await errno_of(self.rng.choice(self.saves)(editor, name, text))
        assert error in (0, errno.ESTALE)
        if not error:
            self.may_vanish.add(self.buffers[name])
            self.saved.add(text)
            self.buffers[name] = text
            return
        # A save can fail after the editor itself has removed or overwritten the old text. The new must be kept then.
        await editor.fs.sync()
        if any(each.startswith(text) for each in self.box.files.contents().values()):
            self.may_vanish.add(self.buffers[name])

    async def pause(self):
        await trio.sleep(self.rng.choice([0, 0.001, 0.01, 0.03, 0.1, 2]))


async def play(turns, tmp_path, **settings):
    """Returns the mount's last status."""
    box = turns.box
    for name in NAMES:
        (box.files / name).put(turns.new_text(b"base  "))
    async with unmounted(box, tmp_path, **settings) as drive:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(turns.agent)
            nursery.start_soon(turns.editor, drive)
        await drive.fs.sync()
        status = drive.fs.status()
    parked = {spool.read_bytes() for spool in tmp_path.glob("state/journals/*/spool/*")} if status.parked else set()
    files = box.files.contents()
    assert turns.saved - turns.may_vanish - set(files.values()) - parked == set()
    assert any(".replaced-" in name for name in files), "the two never met"
    return status


@pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])
@pytest.mark.parametrize("seed", SEEDS)
async def test_vims_saves_are_never_parked(seed, direct, tmp_path, autojump_clock):
    turns = Turns(memory.Box(rtt=0.04, reuse_inodes=True), random.Random(seed), [moving_aside])
    assert (await play(turns, tmp_path, direct=direct, write_back=True)).parked == 0


@pytest.mark.parametrize("watches", ["automatic", "off"])
@pytest.mark.parametrize("write_back", [False, True], ids=["waiting", "write-back"])
@pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])
@pytest.mark.parametrize("seed", SEEDS)
async def test_no_saved_version_vanishes_unread(seed, direct, write_back, watches, tmp_path, autojump_clock):
    box = memory.Box(rtt=0.04, watches=watches, reuse_inodes=True)
    await play(Turns(box, random.Random(seed), SAVES + SAVES_IN_STEPS), tmp_path, direct=direct, write_back=write_back)
