"""Patches, merges and times, each against the tool or the habit that it must agree with."""

import os
import random
import subprocess
import time
from datetime import datetime

import pytest

from sandboxmount.cli.history.place import parse_time
from sandboxmount.history import HistoryError
from sandboxmount.history.merge import Copy, find_bases, merge, merge_from_any
from sandboxmount.history.patch import Side, count_lines, patch
from sandboxmount.history.records import FILE, SAVED, Version
from sandboxmount.history.store import Store
from tests.harness.scene import GIT

NAMES = [
    b"plain",
    b"two words",
    b'quo"te',
    b"back\\slash",
    b"new\nline",
    b"caf\xc3\xa9",
    b"\xff",
    b"tab\t",
    b"-x",
    b"d/e",
]


def random_side(rng):
    lines = [rng.choice([b"a\n", b"b\r\n", b"\n", b"--- x\n", b"\r", b"\x0c\xff\n"]) for _ in range(rng.randrange(12))]
    text = b"".join(lines) + rng.choice([b"", b"no end"])
    binary = b"\0" + rng.randbytes(rng.randrange(200))
    return rng.choice(
        [
            Side(),
            Side(0o120000, b"to %d" % len(text)),
            Side(0o100755, text),
            Side(0o100644, binary),
            *[Side(0o100644, text)] * 3,
        ]
    )


def side_at(path):
    if path.is_symlink():
        return Side(0o120000, os.fsencode(path.readlink()))
    return Side(0o100755 if os.access(path, os.X_OK) else 0o100644, path.read_bytes()) if path.exists() else Side()


def test_git_applies_any_patch(tmp_path):
    rng = random.Random(0)
    changes = {
        b"%d/%s" % (number, name): (random_side(rng), random_side(rng)) for number in range(30) for name in NAMES
    }
    long = [b"%d\n" % number for number in range(20_000)]
    changes[b"long"] = Side(0o100644, b"".join(long)), Side(0o100644, b"x\n".join(long[::2]) + b"no end")
    for name, (old, _) in changes.items():
        (path := tmp_path / os.fsdecode(name)).parent.mkdir(parents=True, exist_ok=True)
        if old.mode == 0o120000:
            path.symlink_to(os.fsdecode(old.data))
        elif old.mode:
            path.write_bytes(old.data)
            path.chmod(old.mode & 0o777)
    text = b"".join(
        b"".join(patch(name, *sides, has_binary_data=True)) for name, sides in changes.items() if len(set(sides)) > 1
    )
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=text, cwd=tmp_path, env=os.environ | GIT, check=True)
    assert {name: side_at(tmp_path / os.fsdecode(name)) for name in changes} == {
        name: new for name, (_, new) in changes.items()
    }


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        (b"", b"a\nb", (2, 0)),
        (b"a\n", b"a\nb\n", (1, 0)),
        (b"a", b"ab", (1, 1)),
        (b"a\n", b"", (0, 1)),
        (b"\0", b"", None),
    ],
)
def test_lines_are_counted(old, new, counts):
    assert count_lines(Side(data=old), Side(data=new)) == counts


@pytest.mark.parametrize(
    ("ours", "base", "theirs", "merged"),
    [
        (b"A\nb\nc\n", b"a\nb\nc\n", b"a\nb\nC\n", b"A\nb\nC\n"),
        (b"A\r\nb\r\nc", b"a\r\nb\r\nc", b"a\r\nb\r\nC", b"A\r\nb\r\nC"),
        (b"A\nb\nC\n", b"a\nb\nc\n", b"A\nb\nc\n", b"A\nb\nC\n"),
        (b"x", b"a", b"y", b"<<<<<<< yours\nx\n=======\ny\n>>>>>>> sandbox\n"),
        (b"a\nx\n", None, b"a\n", b"a\n<<<<<<< yours\nx\n=======\n>>>>>>> sandbox\n"),
    ],
)
def test_a_merge_takes_both_sides_or_leaves_markers(ours, base, theirs, merged):
    assert merge(ours, base, theirs) == (merged, b"<<<" in merged)


def test_binary_files_are_not_merged():
    with pytest.raises(HistoryError, match="--mine or --theirs"):
        merge(b"\0a", b"", b"\0b")


def resolved(directory, saves, ours, theirs):
    """Each save is its seconds after the copy's making, and its base. That at 0.1 s left the copy."""
    store, copy = Store(directory), Copy.at(b"/f.conflict-20300101T000000.000000Z")
    with store.writing():
        for seconds, base in saves:
            at = copy.made_ns + int(seconds * 1e9)
            version = Version(FILE, b"/f", at, role=SAVED, base=store.add_object(base) if base else "")
            store.add(version._replace(copies="20300101T000000.000000Z" * (seconds == 0.1)), b"%d" % at)
    return merge_from_any(ours, find_bases(store, copy, theirs), theirs)[0].decode().split()


def test_a_merge_starts_from_the_base_of_the_save_that_left_the_copy(tmp_path):
    theirs = b"a\nb\nc\nTHEIRS\n"
    saves = [(-0.01, b"old\n"), (0.1, b"a\nb\nc\n"), (9, theirs)]
    assert resolved(tmp_path / "1", saves, b"A\nb\nc\n", theirs) == ["A", "b", "c", "THEIRS"]
    assert "<<<<<<<" in resolved(tmp_path / "2", [(-9, b"a\nb\nc\n"), (0.1, None)], b"A\nb\nc\n", theirs)


def test_an_earlier_edit_that_the_sandbox_lacks_gets_markers(tmp_path):
    saves = [(-9, b"1\n2\n3\n4\n5\n"), (0.1, b"FIRST\n2\n3\n4\n5\n")]
    text = resolved(tmp_path, saves, b"FIRST\n2\nSECOND\n4\n5\n", b"1\n2\n3\n4\nTHEIRS\n")
    assert " ".join(text) == "<<<<<<< yours FIRST ======= 1 >>>>>>> sandbox 2 SECOND 4 THEIRS"


def test_times_are_read_as_people_type_them():
    for text in ("10m", "10 minutes ago", " 600s "):
        assert parse_time(text) == pytest.approx(time.time_ns() - 600e9, abs=5e9)
    for text in ("2030-01-31 09:05", "2030-01-31T09:05:00"):
        assert parse_time(text) // 10**9 == datetime(2030, 1, 31, 9, 5).timestamp()
    assert datetime.fromtimestamp(parse_time("9:05") // 10**9).strftime("%H:%M") == "09:05"
    assert [parse_time(text) for text in ("10", "good", "before-restore-1", "25:00", "")] == [None] * 5
