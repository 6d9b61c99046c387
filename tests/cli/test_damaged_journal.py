"""Damage to one journal, one row or one spool file costs the user nothing else."""

import contextlib
import json
import sqlite3

import pytest

from sandboxmount import vfs
from sandboxmount.remote import Change, Op
from tests.daemon.support import park, refused, shell, state_directory, status_of, succeeds
from tests.harness.waiting import wait_for

DAMAGE = {
    "cut row": "UPDATE changes SET change = substr(change, 1, 30) WHERE number = 3",
    "spool name is a path": "UPDATE changes SET spool = '../journal.sqlite3' WHERE number = 3",
    "spool name is wrong": "UPDATE changes SET spool = 'abc' WHERE number = 3",
    "short spool": None,
}


def origin_of(mount, root=None):
    return vfs.Origin(mount.box.provider, mount.box.id, root or mount.box.root)


def database_of(mount, root=None):
    return origin_of(mount, root).directory_in(state_directory(mount)) / "journal.sqlite3"


def execute(database, statement):
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


def listed(mount):
    return {each["number"]: each["parked"] for each in json.loads(succeeds(mount.cli("unsent", "list", "--json")))}


def files_in(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.suffix != ".json"}


@pytest.fixture(params=DAMAGE)
def damaged(request, local):
    """A journal of three waiting writes, of which the last is damaged. What is left of its bytes is `CC`."""
    park(local, {"a": b"A", "b": b"B", "c": b"CC" if DAMAGE[request.param] else b"CCCC"})
    database = database_of(local)
    execute(database, "UPDATE changes SET parked = NULL")
    if statement := DAMAGE[request.param]:
        execute(database, statement)
    else:
        [(name,)] = execute(database, "SELECT spool FROM changes WHERE number = 3")
        (database.parent / "spool" / name).write_bytes(b"CC")
    return local


def assert_exported(mount, whole_files):
    done = mount.cli("unsent", "export", out := mount.state / "out")
    saved = files_in(out)
    [name] = saved.keys() - whole_files.keys()
    assert (done.returncode, saved) == (1, {**whole_files, name: b"CC"})
    assert name.endswith(".damaged")
    assert "change 3" in done.stderr
    assert name in done.stderr


def test_with_no_mount_the_rest_is_listed_exported_and_delivered(damaged):
    assert {number: bool(reason) for number, reason in listed(damaged).items()} == {1: False, 2: False, 3: True}
    assert "parked: its " in succeeds(damaged.cli("unsent", "list"))
    assert_exported(damaged, {"a": b"A", "b": b"B"})
    assert damaged.cli("unsent", "retry").returncode == 7
    assert (files_in(damaged.box.backing), list(listed(damaged))) == ({"a": b"A", "b": b"B"}, [3])
    succeeds(damaged.cli("unsent", "discard", "--all"))
    assert not database_of(damaged).parent.exists()


def test_a_mount_delivers_the_rest_and_keeps_the_damaged_change(damaged):
    damaged.start()
    shell(damaged, "echo new >d")  # This must not be given the damaged change's number.
    refused(damaged.cli("unsent", "retry", "3"), 7, "1 change ")
    assert (status_of(damaged)["parked"], list(listed(damaged))) == (1, [3])
    assert "parked change 3" in damaged.log_text()
    # Until the journal is synced, it keeps the bytes of delivered changes, and those could be the damaged one's too.
    wait_for(lambda: len(list((database_of(damaged).parent / "spool").iterdir())) == 1)
    assert_exported(damaged, {})
    succeeds(damaged.cli("unsent", "discard", "3"))
    succeeds(damaged.cli("unmount", damaged.path))
    assert files_in(damaged.box.backing) == {"a": b"A", "b": b"B", "d": b"new\n"}
    assert not database_of(damaged).parent.exists()


def test_a_later_change_to_the_damaged_changes_file_waits_for_the_user(local):
    (local.box.backing / "log").write_bytes(b"one\n")
    park(local, {"log": b"one\ntwo\n"})
    with vfs.Journal.open(state_directory(local), origin_of(local)) as journal:
        (spool := journal.new_spool()).write_bytes(b"three\n")
        change = Change(Op.WRITE, f"{local.box.root}/log".encode(), append=True, extents=((0, 6),), size=6)
        journal.save(vfs.JournalRow(2, change, file=1, spool=spool))
    execute(database_of(local), "UPDATE changes SET change = '' WHERE number = 1")
    local.start()
    refused(local.cli("sync", local.path), 7, "2 changes")
    assert (listed(local)[2], files_in(local.box.backing)) == ("it follows change 1", {"log": b"one\n"})
    succeeds(local.cli("unsent", "retry", "2"))
    assert files_in(local.box.backing) == {"log": b"one\nthree\n"}


@pytest.mark.parametrize("problem", ["not a database", "has format 99"])
def test_an_unreadable_journal_is_reported_and_hides_no_other(local, problem):
    park(local, {"a": b"A", "b": b"B"})
    park(local, {"x": b"X"}, root="/elsewhere")
    bad = database_of(local, "/elsewhere")
    if problem == "not a database":
        bad.write_text("some text, " * 100)
    else:
        execute(bad, "PRAGMA user_version = 99")
    before, good = files_in(bad.parent), ("--source", local.box.source)

    refused(done := local.cli("unsent", "list", "--json"), 2, bad, problem)
    assert [each["number"] for each in json.loads(done.stdout)] == [1, 2]
    refused(local.cli("unsent", "list", *good), 0, bad)
    refused(local.cli("unsent", "export", local.state / "out"), 0, bad)
    assert files_in(local.state / "out") == {"a": b"A", "b": b"B"}
    refused(local.cli("unsent", "retry", "1", *good), 0, bad)
    refused(local.cli("unsent", "discard", "--all", "--source", "local:/elsewhere"), 2, bad)
    assert "choose one of these" in local.cli("unsent", "discard", "--all").stderr
    assert "Discarded 1 change" in succeeds(local.cli("unsent", "discard", "--all", *good))

    refused(done := local.cli("unsent", "list"), 2, bad)
    assert (done.stdout, files_in(bad.parent), files_in(local.box.backing)) == ("", before, {"a": b"A"})
