"""The journal on disk. `format1` to `format5` are state directories that every release must deliver.

Never regenerate them.
"""

import contextlib
import dataclasses
import os
import shutil
import sqlite3
import stat
import time
from pathlib import Path

import pytest

from sandboxmount import vfs
from sandboxmount.remote import Change, Op, encode_change
from tests.harness.real_workspaces import LONG_AGO, RealWorkspace
from tests.harness.sandboxes import sandbox
from tests.harness.servers import REPOSITORY
from tests.harness.workspaces import with_write_back

FORMAT_1 = Path(__file__).with_name("format1")
FORMAT_2 = Path(__file__).with_name("format2")
FORMAT_3 = Path(__file__).with_name("format3")
FORMAT_4 = Path(__file__).with_name("format4")
FORMAT_5 = Path(__file__).with_name("format5")
ORIGIN = vfs.Origin("daytona", "sbx_5Xq3mW8kTn2RbY7cLd9Fhe", "/workspace")
OLD = b"0123456789"
OLD_FILES = "overwritten patched appended truncated linked renamed replaced unlinked attributes conflicted"


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "state")


def database_in(state):
    return ORIGIN.directory_in(state) / "journal.sqlite3"


def execute(state, statement):
    with contextlib.closing(sqlite3.connect(database_in(state))) as database, database:
        return database.execute(statement).fetchall()


@pytest.fixture
def recorded(state, tmp_path):
    """The sandbox as it was when the journal was written."""
    files = tmp_path / "files"
    (files / "empty").mkdir(parents=True)
    with sandbox(ORIGIN.provider, files, sandbox_id=ORIGIN.sandbox_id) as box:
        workspace = RealWorkspace(box, files, tmp_path)
        for name in OLD_FILES.split():
            workspace.put(name, OLD)
        yield workspace


async def test_format_1_is_delivered(recorded):
    files, created = recorded.files, os.fsdecode(b"d/caf\xe9")
    async with recorded.mount() as drive:
        await drive.fs.sync()
        assert recorded.parked() == [("write", "parked"), ("rename", "parked")]
        await recorded.retry_all(drive)
    assert [(files / name).stat().st_mtime - LONG_AGO for name in (created, "attributes")] == [2, 3]
    assert recorded.contents() == {
        **dict.fromkeys(("linked", "link", "d/renamed", "attributes", "conflicted"), OLD),
        created: b"created\n",
        "overwritten": b"whole\n",
        "patched": b"0A234567BCD",
        "appended": OLD + b"more\n",
        "truncated": b"0123",
        "replaced": b"saved\n",
        "conflicted.conflict": b"ours\n",
        "unparked": b"parked\n",
    }
    modes = [stat.filemode((files / name).stat().st_mode) for name in ("d", created, "fifo", "attributes")]
    assert modes == ["drwxr-x---", "-rw-------", "prw-r-----", "-rwxr-xr-x"]
    assert (os.readlink(files / "symlink"), (files / "link").stat().st_nlink) == ("d", 2)
    assert not (files / "empty").exists()
    assert not ORIGIN.directory_in(recorded.state / "state").exists()


async def test_format_2_is_delivered(recorded, state):
    shutil.rmtree(state)
    shutil.copytree(FORMAT_2, state)
    async with recorded.mount() as drive:
        await drive.fs.sync()
        assert recorded.unsent() == []
    files = {path.name: path.read_bytes() for path in recorded.files.iterdir() if path.is_file()}
    assert (files["overwritten"], files["overwritten.replaced-1"]) == (b"saved\n", OLD)
    assert "unlinked" not in files and "linked" in files


async def test_format_3_is_delivered(recorded, state):
    """It was left by a power cut, which spoiled a joined append and the write to `truncated`."""
    shutil.rmtree(state)
    shutil.copytree(FORMAT_3, state)
    async with recorded.mount() as drive:
        await drive.fs.sync()
        assert recorded.parked() == [("write", "truncated"), ("write", "appended")]
    assert recorded.contents() == {
        **dict.fromkeys(OLD_FILES.split(), OLD),
        "patched": b"0A234567BC".ljust(131070, b"\0") + b"across",
        "overwritten": b"second\n",
        "appended": OLD + b"one\n",
    }


async def test_format_4_is_delivered(recorded, state):
    shutil.rmtree(state)
    shutil.copytree(FORMAT_4, state)
    started = time.time() - 1
    async with recorded.mount() as drive:
        await drive.fs.sync()
        assert recorded.unsent() == []
    changed = {"overwritten": b"whole\n", ".git/index": b""}
    assert recorded.contents() == dict.fromkeys(set(OLD_FILES.split()) - {"unlinked"}, OLD) | changed
    assert all((recorded.files / name).stat().st_mtime > started for name in ("overwritten", "attributes"))


async def test_format_5_is_delivered(recorded, state):
    """The append to `replaced` went by a hard link, and was for an inode that the sandbox does not have there."""
    shutil.rmtree(state)
    shutil.copytree(FORMAT_5, state)
    async with recorded.mount() as drive:
        await drive.fs.sync()
        assert recorded.parked() == [("write", "replaced")]
    changed = {"appended": OLD + b"more\n"}
    assert recorded.contents() == dict.fromkeys(OLD_FILES.split(), OLD) | changed


@pytest.mark.parametrize("sample", [FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4], ids=["1", "2", "3", "4"])
def test_an_earlier_format_is_migrated_whole_so_that_an_earlier_release_refuses_it(sample, tmp_path):
    state = shutil.copytree(sample, tmp_path / "state")
    [before], _ = vfs.list_unsent(state)
    assert execute(state, "PRAGMA user_version") != [(5,)]
    with vfs.Journal.open(state, ORIGIN) as journal:
        assert journal.rows() == before.rows != []
    assert execute(state, "PRAGMA user_version") == [(5,)]
    assert vfs.list_unsent(state)[0] == [before]


def test_a_migration_that_fails_changes_nothing(state):
    execute(state, "ALTER TABLE changes ADD COLUMN fallbacks")
    before = execute(state, "PRAGMA table_info(changes)")
    with pytest.raises(vfs.JournalError, match="duplicate column"), vfs.Journal.open(state, ORIGIN):
        pass
    assert (execute(state, "PRAGMA user_version"), execute(state, "PRAGMA table_info(changes)")) == ([(1,)], before)


def test_the_samples_and_the_manual_cover_the_whole_format(state, tmp_path):
    """A new field or kind of change is a new format: raise FORMAT_VERSION, and add a sample beside these."""
    samples = FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5
    *earlier, latest = (shutil.copytree(sample, tmp_path / sample.name) for sample in samples)
    journals = [vfs.list_unsent(each)[0][0] for each in (state, *earlier, latest)]
    assert [(journal.origin, journal.damaged) for journal in journals] == [(ORIGIN, [])] * 5
    changes = [row.change for journal in journals for row in journal.rows]
    fields, ops = {name for change in changes for name in encode_change(change)}, {change.op for change in changes}
    assert ops == set(Op) - {Op.COPY}
    assert len(fields) == len(dataclasses.fields(Change))
    columns = {row[1] for table in ("origin", "changes") for row in execute(latest, f"PRAGMA table_info({table})")}
    manual = (REPOSITORY / "docs/internals/journal.md").read_text()
    assert [name for name in (*fields, *columns, *ops) if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("PRAGMA user_version = 6", "has format 6, and this release reads up to 5: upgrade sandboxmount"),
        ("DROP TABLE changes", "cannot use the journal"),
        ("DELETE FROM origin", "`origin` is damaged"),
        ("UPDATE origin SET provider = CAST(x'ff' AS TEXT)", "`origin` is damaged"),
        ("UPDATE origin SET sandbox_id = 'another'", "`origin` is damaged"),
        ("UPDATE origin SET root = 7", "`origin` is damaged"),
        ("UPDATE origin SET id = '../elsewhere'", "`origin` is damaged"),
        ("DROP TABLE origin", "cannot use the journal"),
    ],
)
def test_a_newer_or_damaged_journal_is_refused_and_left_alone(state, damage, message):
    def stored():
        return {path: path.read_bytes() for path in state.rglob("*") if path.is_file()}

    execute(state, damage)
    before = stored()
    with pytest.raises(vfs.JournalError, match=message), vfs.Journal.open(state, ORIGIN):
        pass
    journals, errors = vfs.list_unsent(state)
    assert journals == []
    assert message in str(errors[ORIGIN.directory_in(state)])
    assert stored() == before


@pytest.mark.parametrize(
    "damage",
    [
        "change = substr(change, 1, 30)",
        "change = '[]'",
        "change = 7",
        "change = CAST(change AS BLOB)",
        "change = CAST(x'7bff7d' AS TEXT)",
        "change = replace(hex(zeroblob(100000)), '0', '[')",
        "change = json_set(change, '$.op', 'explode')",
        "change = json_set(change, '$.op', 'rename')",
        "change = json_set(change, '$.id', '../receipt')",
        "change = json_set(change, '$.path', 'relative')",
        "change = json_set(change, '$.size', -1)",
        "change = json_set(change, '$.mode', 'rw')",
        "change = json_set(change, '$.extents', json('[[5, 2]]'))",
        "file = 'text'",
        "replaced_file = 1.5",
        "spool = NULL",
        "spool = ''",
        "spool = x'00'",
        "spool = '../journal.sqlite3'",
        "spool = CAST(x'ff' AS TEXT)",
        "made_at = 'yesterday'",
        "made_at = 1e300",
        "parked = x'01'",
        "parked = ''",
        "parked = CAST(x'ff' AS TEXT)",
        "checksum = 'text'",
        "fallbacks = 7",
        "fallbacks = '[[{}, null, null, 1]]'",
    ],
)
def test_damage_to_any_column_costs_one_row_and_none_of_its_bytes(state, tmp_path, damage):
    with vfs.Journal.open(state, ORIGIN):
        pass  # This adds the columns of later formats.
    execute(state, f"UPDATE changes SET {damage} WHERE number = 17")
    with vfs.Journal.open(state, ORIGIN) as journal:
        assert [row.number for row in journal.rows()] == [*range(1, 17), 18]
        vfs.requeue_parked(journal, [17])
        vfs.discard_unmounted(journal, [*range(1, 17), 18])
    [contents], errors = vfs.list_unsent(state)
    [damaged] = contents.damaged
    assert (errors, contents.rows, damaged.number) == ({}, [], 17)
    assert f"({damage.split()[0]})" in damaged.reason
    [entry] = vfs.export_changes(contents, [17], tmp_path / "out")
    saved = [entry["file"]] if entry["file"] else entry["candidates"]
    assert all(name.endswith(".damaged") for name in saved)
    assert b"parked\n" in [(tmp_path / "out" / name).read_bytes() for name in saved]
    with vfs.Journal.open(state, ORIGIN) as journal:
        vfs.discard_unmounted(journal, [17])
    assert not ORIGIN.directory_in(state).exists()


def test_a_journal_is_locked_while_in_use_but_can_be_listed(state):
    with vfs.Journal.open(state, ORIGIN) as first:
        with pytest.raises(vfs.JournalBusy, match="already mounted"), vfs.Journal.open(state, ORIGIN):
            pass
        assert [len(journal.rows) for journal in vfs.list_unsent(state)[0]] == [18]
        with vfs.Journal.open(state, dataclasses.replace(ORIGIN, root="/other")) as other:
            assert other.rows() == []
    with vfs.Journal.open(state, ORIGIN) as second:
        assert second.id == first.id


def test_retry_and_discard_need_no_mount(state):
    with vfs.Journal.open(state, ORIGIN) as journal:
        spool = journal.rows()[16].spool
        vfs.discard_unmounted(journal, range(1, 18))
        vfs.requeue_parked(journal, [18])
    [contents], _ = vfs.list_unsent(state)
    [record] = contents.rows
    assert (record.number, record.parked, os.listdir(spool.parent)) == (18, None, [])


def test_a_reason_may_quote_any_file_name(state):
    with vfs.Journal.open(state, ORIGIN) as journal:
        journal.save(dataclasses.replace(journal.rows()[0], parked=os.fsdecode(b"no caf\xe9")))
        assert journal.rows()[0].parked == r"no caf\udce9"


@with_write_back
async def test_everything_is_private_whatever_the_umask(workspace, autojump_clock):
    umask = os.umask(0)
    try:
        async with workspace.mount() as drive:
            with workspace.network.holding("apply"):
                await drive.write_file("f", b"secret")
                found = [workspace.state / "state", *(workspace.state / "state").rglob("*")]
                assert {stat.filemode(path.stat().st_mode) for path in found} == {"drwx------", "-rw-------"}
    finally:
        os.umask(umask)


def test_a_spool_from_before_checksums_is_still_checked_for_its_length(state):
    [before], _ = vfs.list_unsent(state)
    write = next(row for row in before.rows if row.change.path.endswith(b"/overwritten"))
    os.truncate(write.spool, 2)
    with vfs.Journal.open(state, ORIGIN) as journal:
        assert [row.number for row in journal.rows() if row.is_damaged] == [write.number]
