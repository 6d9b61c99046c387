"""The history on disk: what damage costs, and what goes when it is too old or too large."""

import os
import random
import time

import pytest

from sandboxmount.history import HistoryError, limits
from sandboxmount.history.limits import Limits, prune, prune_unused
from sandboxmount.history.records import ABSENT, CHECKPOINT, DAMAGE, DIRECTORY, FILE, SAVED, TRACK, YOU, Mark, Version
from sandboxmount.history.store import LOG, Store

DAY_NS = 86_400 * 10**9


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "history/source")


def add(store, *records, days_ago=0):
    """A record is a mark, or a path and its contents, with any more fields."""
    time_ns = time.time_ns() - days_ago * DAY_NS
    with store.writing():
        for record in records:
            if isinstance(record, Mark | Version):
                store.add(record._replace(time_ns=time_ns))
            else:
                path, data, *fields = record
                store.add(Version(ABSENT if data is None else FILE, path, time_ns, **dict(*fields)), data)


def save(path, data):
    return path, data, {"by": YOU, "role": SAVED}


def contents(store, moment=None):
    store = Store(store.directory)
    timeline = store.load()
    tree = timeline.tree(b"/", timeline.now if moment is None else moment)
    return {path: store.read(version) for path, version in tree.items() if version.has_contents}


def moment_of(store, name):
    return next(moment for moment, mark in store.load().marks if mark.name == name)


def test_format_1_is_read(store):
    (store.directory / "objects").mkdir(parents=True)
    digest = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824"
    (store.directory / "objects" / digest).write_bytes(bytes.fromhex("7801cb48cdc9c90700062c0215"))
    (store.directory / "log-1").write_text(
        f'fae2ce80 ["file","/w/caf\\u00e9",1,"you",420,5,"{digest}","","","saved","",false]\n'
        'fafee4d9 ["checkpoint","/w",2,"good"]\n'
    )
    saved = Version(FILE, b"/w/caf\xe9", 1, YOU, 0o644, 5, digest, role=SAVED)
    assert store.load().records == [saved, Mark(CHECKPOINT, b"/w", 2, "good")]
    assert store.read(saved) == b"hello"


def test_a_later_format_is_refused_and_left_alone(store):
    store.directory.mkdir(parents=True)
    (store.directory / "log-2").touch()
    with pytest.raises(HistoryError, match="later release"):
        add(store, save(b"/f", b"x"))
    assert not (store.directory / LOG).exists()


def test_a_log_that_is_cut_anywhere_keeps_the_rest_and_takes_more(store):
    add(store, save(b"/a", b"1"), save(b"/b", b"2"))
    whole = (store.directory / LOG).read_bytes()
    for length in range(0, len(whole), 13):
        (store.directory / LOG).write_bytes(whole[:length])
        add(Store(store.directory), save(b"/c", b"3"))
        assert contents(store) == {b"/c": b"3"} | ({b"/a": b"1"} if b"\n" in whole[:length] else {})
        assert not Store(store.directory).load().marks


@pytest.mark.parametrize("seed", range(20))
def test_damage_costs_only_what_it_touches_and_is_never_silent(seed, store):
    rng, files = random.Random(seed), {b"/%d" % number: b"text %d" % number for number in range(8)}
    add(store, *(save(*each) for each in files.items()), Mark(CHECKPOINT, b"/"))
    victim = rng.choice([store.directory / LOG, rng.choice(sorted((store.directory / "objects").iterdir()))])
    data = bytearray(victim.read_bytes())
    data[rng.randrange(2, len(data) - 1)] ^= 0x10
    victim.write_bytes(data)
    found, timeline = contents(store), Store(store.directory).load()
    assert len(found.items() & files.items()) >= 6 and all(data in (None, files[path]) for path, data in found.items())
    is_named = None in found.values() or DAMAGE in [mark.kind for _, mark in timeline.marks]
    assert is_named or (found == files and victim.name != LOG)  # Compressed data has bits that mean nothing.
    add(Store(store.directory), *(save(*each) for each in files.items()))
    assert contents(store) == files


def test_contents_reach_the_disk_before_the_line_that_names_them(store, monkeypatch):
    add(store, save(b"/a", b"1"))
    synced = []

    def fsync(descriptor):
        synced.append((os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}")), len(contents(store))))

    monkeypatch.setattr(os, "fsync", fsync)
    add(store, save(b"/b", b"2"))
    assert synced == [(store.timeline.latest(b"/b").digest, 1), ("objects", 1), (LOG, 2)]


def test_two_writers_see_each_others_records_and_pruning(store):
    other = Store(store.directory)
    add(store, save(b"/old", b"0"), days_ago=20)
    add(other, save(b"/a", b"1"))
    prune(store, Limits(), time.time_ns())
    add(other, save(b"/b", b"2"))
    assert store.load().records == other.timeline.records
    assert contents(store) == {b"/a": b"1", b"/b": b"2"}


def test_what_has_expired_goes_but_a_tracked_tree_stays_whole(store):
    top = Version(DIRECTORY, b"/p")
    add(store, top, (b"/p/same", b"s"), (b"/p/f", b"1"), (b"/p/gone", b"g"), Mark(TRACK, b"/p"), days_ago=30)
    add(store, Mark(CHECKPOINT, b"/", name="old"), (b"/p/f", b"2"), (b"/p/gone", None), save(b"/x", b"x"), days_ago=20)
    add(store, Mark(CHECKPOINT, b"/", name="recent"), (b"/p/f", b"3"), save(b"/y", b"y"), days_ago=3)
    prune(store, Limits(), time.time_ns())
    assert [mark.name for _, mark in store.timeline.marks] == ["", "recent"]
    assert contents(store, moment_of(store, "recent")) == {b"/p/same": b"s", b"/p/f": b"2"}
    assert contents(store) == {b"/p/same": b"s", b"/p/f": b"3", b"/y": b"y"}
    assert len(store.object_sizes()) == 4


def test_a_storm_pushes_out_no_save_and_no_checkpoints_files(store, monkeypatch):
    rng = random.Random(0)
    first, mine, later = (rng.randbytes(50_000) for _ in range(3))
    add(store, (b"/a", first), Mark(TRACK, b"/"), Mark(CHECKPOINT, b"/", name="good"), save(b"/f", mine))
    add(store, save(b"/f", later), (b"/a", None), (b"/f", None))
    add(store, *((b"/storm/%d" % number, rng.randbytes(20_000)) for number in range(100)))
    prune(store, Limits(size=400_000), time.time_ns())
    assert sum(each.stat().st_blocks * 512 for each in store.directory.rglob("*") if each.is_file()) < 410_000
    assert contents(store, moment_of(store, "good")) == {b"/a": first}
    assert "room" in store.why_missing(store.timeline.latest(b"/storm/0"))
    monkeypatch.setattr(limits, "_MOST_RECORDS", 10)
    prune(store, Limits(size=400_000), time.time_ns())
    assert [store.read(each) for each in store.timeline.versions(b"/f") if each.role] == [later, mine]


def test_a_growing_log_takes_the_room_of_its_last_version(store):
    text = random.Random(0).randbytes(200_000)
    add(store, Mark(TRACK, b"/"), *((b"/log", text[:length]) for length in range(10_000, 200_001, 10_000)))
    prune(store, Limits(), time.time_ns())
    assert len(store.object_sizes()) == 1
    assert [store.read(each) for each in store.timeline.versions(b"/log")] == [
        text[:length] for length in range(200_000, 0, -10_000)
    ]


def test_an_unused_history_keeps_only_what_is_tracked(store, tmp_path):
    untracked, recent = Store(tmp_path / "history/untracked"), Store(tmp_path / "history/recent")
    add(store, (b"/p/f", b"1"), Mark(TRACK, b"/p"))
    for each in (untracked, recent):
        add(each, save(b"/f", b"1"))
    for path in (*store.directory.iterdir(), *untracked.directory.iterdir()):
        os.utime(path, (0, time.time() - 15 * 86_400))
    prune_unused(tmp_path / "history", time.time_ns())
    assert (contents(store), store.object_sizes(), store.load().to_track()) == ({}, {}, {b"/p"})
    assert (untracked.directory.exists(), contents(recent)) == (False, {b"/f": b"1"})


def test_a_record_from_the_future_neither_expires_early_nor_keeps_others(store):
    add(store, save(b"/a", b"1"), days_ago=-400)
    prune(store, Limits(), time.time_ns())
    assert contents(store) == {b"/a": b"1"}
    add(store, save(b"/b", b"2"), days_ago=20)
    add(store, save(b"/c", b"3"))
    prune(store, Limits(), time.time_ns())
    assert contents(store) == {b"/c": b"3"}
