"""The checksum of a spool file, and what follows when it does not match."""

import errno
import os
import random
from unittest import mock

import pytest

from sandboxmount import vfs
from sandboxmount.vfs.outbox import Spool
from sandboxmount.vfs.outbox.spool import is_spool_intact
from sandboxmount.vfs.pending.overlay import Layer
from tests.harness.errnos import raises_errno
from tests.harness.workspaces import MIB, with_write_back

DAMAGED = "its bytes in the journal are missing or damaged"
FOLLOWS = "it follows a damaged change, which must be discarded first"


@pytest.fixture
def layer(tmp_path):
    layer = Layer(0, 0, spool=Spool.create(tmp_path / "spool"))
    yield layer
    layer.close()


def is_intact(layer, checksum):
    return is_spool_intact(layer.spool.path, layer.extents, checksum)


@pytest.mark.parametrize("seed", range(10))
def test_the_checksum_follows_any_writes_and_notices_any_byte(layer, seed):
    rng = random.Random(seed)
    for _ in range(40):
        if rng.random() < 0.15:
            layer.truncate(rng.randrange(MIB))
        offset = rng.choice([layer.size, rng.randrange(MIB), rng.randrange(8) * MIB // 8])
        layer.write(offset, rng.randbytes(rng.choice([1, 4096, MIB // 8, 300_000])))
        assert is_intact(layer, checksum := layer.spool.checksum(layer.extents))
    offset = rng.randrange(*rng.choice(layer.extents))
    layer.spool.write(offset, bytes([layer.read(offset, offset + 1)[0] ^ 1]))
    assert not is_intact(layer, checksum)


def test_a_write_that_fails_halfway_leaves_the_checksum_right(layer):
    layer.write(0, b"old bytes")
    pwrite = os.pwrite
    with mock.patch("os.pwrite", lambda file, data, at: pwrite(file, data[:2], at)), raises_errno(errno.ENOSPC):
        layer.write(0, b"new")
    assert is_intact(layer, layer.spool.checksum(layer.extents))


def test_writing_in_sequence_reads_nothing_back_and_neither_does_closing(layer):
    with mock.patch("os.pread", wraps=os.pread) as pread:
        for offset in range(1 << 40, (1 << 40) + MIB, 5000):
            layer.write(offset, bytes(5000))
        assert pread.call_count == 0
        layer.write((1 << 40) + 7, b"header")
        assert pread.call_count == 1
        checksum = layer.spool.checksum(layer.extents)
        assert pread.call_count == 1
    assert is_intact(layer, checksum)


def spoil(workspace, old, new):
    [spool] = [path for path in workspace.spooled() if path.read_bytes() == old]
    spool.unlink() if new is None else spool.write_bytes(new)


@with_write_back
@pytest.mark.parametrize("left", [None, b"wh", b"\0" * 5, b"wrong"])
async def test_a_damaged_write_is_never_sent_and_nothing_after_it_destroys_data(workspace, left, autojump_clock):
    for name in ("f", "backup"):
        workspace.put(name, b"old")
    async with workspace.crashing_mount() as drive:
        await drive.mkdir("before")
        await drive.write_file("tmp", b"whole")
        await drive.rename("tmp", "f")
        await drive.unlink("backup")
        await drive.write_file("after", b"new")
    spoil(workspace, b"whole", left)
    assert [row.parked for row in workspace.unsent()] == [None, DAMAGED, FOLLOWS, FOLLOWS, None]
    for _ in range(2):
        async with workspace.mount() as drive:
            await workspace.retry_all(drive)
        assert workspace.contents() == {"f": b"old", "backup": b"old", "after": b"new"}
        assert [row.parked for row in workspace.unsent()] == [DAMAGED, FOLLOWS, FOLLOWS]
    async with workspace.mount() as drive:
        drive.fs.discard_parked([2, 3])
        await workspace.retry_all(drive)
    assert (workspace.files.names(), workspace.unsent()) == (["after", "before", "f"], [])


@with_write_back
async def test_damage_that_was_found_before_does_not_hold_up_newer_changes(workspace, autojump_clock):
    workspace.put("f", b"old")
    async with workspace.crashing_mount() as drive:
        await drive.write_file("f", b"lost")
    spoil(workspace, b"lost", b"LOST")
    async with workspace.crashing_mount() as drive:
        await drive.write_file("f", b"newer")
    async with workspace.mount() as drive:
        await drive.fs.sync()
    assert (workspace.contents(), workspace.parked()) == ({"f": b"newer"}, [("write", "f")])


@with_write_back
async def test_a_safe_write_takes_the_place_of_its_damaged_replacement(workspace, tmp_path, autojump_clock):
    workspace.put("unwanted", b"old")
    async with workspace.crashing_mount() as drive:
        await drive.write_file("f", b"safe")
        await drive.unlink("unwanted")
        await drive.fs._parts.outbox.make_durable()
        await drive.write_file("f", b"newer")
    spoil(workspace, b"newer", b"wrong")
    [contents], _ = vfs.list_unsent(workspace.state / "state")
    manifest = vfs.export_changes(contents, contents.numbers, tmp_path / "out")
    assert [entry.get("file") for entry in manifest] == [
        "files/workspace/f.1.earlier",
        None,
        "files/workspace/f.3.damaged",
    ]
    async with workspace.mount() as drive:
        await drive.fs.sync()
    assert workspace.contents() == {"f": b"safe"}
    assert [(row.number, row.parked) for row in workspace.unsent()] == [(3, DAMAGED)]
