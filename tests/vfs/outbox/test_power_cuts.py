"""Random work, then a power cut that spoils whatever was not synced, then a new mount."""

import contextlib
import random
import shutil

import pytest
import trio

from sandboxmount.remote import background
from tests.harness.driver import origin_of
from tests.harness.local_disks import PowerCutDisk
from tests.harness.workspaces import with_write_back

SYNC_SECONDS = 0.1
WINDOW_SECONDS = 1 + 2 * SYNC_SECONDS
NAMES = ("rewritten", "log", "renamed", "backed_up", "created")


class User:
    """Saves each file in its own way, and remembers every version. None stands for no file."""

    def __init__(self, workspace, rng):
        self.versions = {name: [None if name == "created" else name.encode()] for name in NAMES}
        self.safe = dict.fromkeys(NAMES, 0)  # The index of the oldest version that may still be found.
        self._saved_at = {name: [] for name in NAMES}
        self._rng = rng
        for name, [data] in self.versions.items():
            if data:
                workspace.put(name, data)

    async def save(self, drive, name):
        data = b"<%s %x>" % (name.encode(), self._rng.getrandbits(64))
        self.versions[name].append(self.versions[name][-1] + data if name == "log" else data)
        if name == "log":
            await drive.append(name, data)
        elif name == "renamed":
            await drive.write_file(f"{name}.tmp", data)
            await drive.rename(f"{name}.tmp", name)
        elif name == "backed_up":
            await drive.rename(name, f"{name}.old")
            await drive.write_file(name, data)
            await drive.unlink(f"{name}.old")
        else:
            await drive.write_file(name, data)
        self._saved_at[name].append(trio.current_time())

    async def make_durable(self, drive):
        saved = {name: len(times) for name, times in self._saved_at.items()}
        await drive.fs._parts.outbox.make_durable()
        self.safe = {name: max(self.safe[name], saved[name]) for name in NAMES}

    def count_old_saves_as_safe(self):
        for name, times in self._saved_at.items():
            self.safe[name] = max(self.safe[name], sum(time < trio.current_time() - WINDOW_SECONDS for time in times))


async def work_until_power_cut(workspace, user, rng):
    journal = origin_of(workspace.box).directory_in(workspace.state / "state")
    disk, names = PowerCutDisk(journal, SYNC_SECONDS), rng.sample(NAMES, rng.randint(1, len(NAMES)))
    async with workspace.crashing_mount(disk=disk) as drive, background() as nursery:
        await drive.listdir()
        with contextlib.ExitStack() as delay:
            for _ in range(rng.randint(5, 40)):
                match rng.choices(["save", "pause", "fsync", "stall", "resume"], [10, 4, 2, 2, 1])[0]:
                    case "save":
                        await user.save(drive, rng.choice(names))
                    case "pause":
                        await trio.sleep(rng.choice([0.03, 0.06, 0.3, 1.3]))
                    case "fsync":
                        nursery.start_soon(user.make_durable, drive)
                        await trio.sleep(rng.choice([0.01, 0.3]))
                    case "stall":
                        delay.enter_context(workspace.network.holding("apply", applied=rng.random() < 0.3))
                    case "resume":
                        delay.close()
                        await trio.sleep(0.001)
                disk.note_spools()
            user.count_old_saves_as_safe()
            left = disk.after_power_cut(rng)
            await workspace.crash()
    shutil.rmtree(journal)
    for path, data in left.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


@with_write_back
@pytest.mark.parametrize("seed", range(60))
async def test_a_power_cut_delivers_no_wrong_bytes_and_loses_nothing_safe(workspace, seed, autojump_clock):
    rng = random.Random(seed)
    user = User(workspace, rng)
    await work_until_power_cut(workspace, user, rng)
    async with workspace.mount() as drive:
        await drive.fs.sync()
        assert_only_real_versions(workspace.files.contents(), user)
        await workspace.retry_all(drive)
        assert_only_real_versions(workspace.files.contents(), user)


def assert_only_real_versions(found, user):
    for name, data in found.items():
        assert data in user.versions[name.partition(".")[0]], f"nobody wrote this to {name}"
    for name in NAMES:
        data = found.get(name, found.get(f"{name}.old"))
        assert data in user.versions[name][user.safe[name] :], f"{name} has lost a version that was safe"


@contextlib.asynccontextmanager
async def losing_later_commits(workspace, drive):
    """Sync the journal. At the end of the block comes a power cut that keeps no later commit, but every unlink."""
    await drive.fs._parts.outbox.make_durable()
    [log] = workspace.state.glob("state/journals/*/*-wal")
    synced = log.read_bytes()
    yield
    try:
        await workspace.crash()
    finally:
        image = workspace.state / "image" / log.relative_to(workspace.state / "state")
        image.write_bytes(synced)
        image.with_name("journal.sqlite3-shm").unlink()


@with_write_back
async def test_a_safe_append_that_left_as_part_of_a_longer_one_is_not_applied_twice(workspace, autojump_clock):
    async with workspace.crashing_mount() as drive:
        await drive.append("log", b"one ")
        async with losing_later_commits(workspace, drive):
            await drive.append("log", b"two")
            await drive.fs.sync()
    assert [row.change.length for row in workspace.unsent()] == [4]
    async with workspace.mount() as drive:
        await drive.fs.sync()
        assert await drive.read_file("log") == b"one two"
    assert (workspace.contents(), workspace.unsent()) == ({"log": b"one two"}, [])


@with_write_back
async def test_a_delivered_write_that_comes_back_does_not_hold_up_a_safe_rename(workspace, autojump_clock):
    async with workspace.crashing_mount() as drive:
        with workspace.network.holding("apply") as held:
            await drive.write_file("tmp", b"new")
            await held.reached()
            await drive.rename("tmp", "f")
            async with losing_later_commits(workspace, drive):
                held.release()
                with workspace.network.holding("apply") as rename:
                    await rename.reached()
                    assert [row.change.op for row in workspace.unsent()] == ["rename"]
    assert len(workspace.unsent()) == 2
    async with workspace.mount() as drive:
        await drive.fs.sync()
    assert (workspace.contents(), workspace.unsent()) == ({"f": b"new"}, [])
