"""Files that are built to take a long time, or to be read in two ways."""

import errno
import struct

import pytest

from sandboxmount.wrappers.guard.index_entries import objection
from tests.wrappers.guard.conftest import guarded
from tests.wrappers.guard.test_index_entries import TOP, git


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config", b"x\n" * 60_000),
        ("config", b"[" + b"a" * 100_000 + b"]\n" + b"x\n" * 1000),
        ("config", b"[core]\n" + b"".join(b"hooksPath = %d\n" % number for number in range(200))),
        ("rebase-merge/git-rebase-todo", b"x\n" * 60_000),
    ],
    ids=["lines", "header", "hooks", "steps"],
)
async def test_a_text_that_would_hold_up_the_mount_is_refused(name, text, box, tmp_path, autojump_clock):
    (box.files / "w/.git" / name).put(text)
    async with guarded(box, tmp_path) as drive:
        with pytest.raises(OSError, match=rf"\[Errno {errno.EFBIG}\]"):
            await drive.read_file(f"w/.git/{name}")


def entry(name, mode=0o100644, *, padded=True):
    text = struct.pack(">24xI12x20sH", mode, b"\1" * 20, min(len(name), 0xFFF)) + name
    return text + bytes(8 - len(text) % 8) if padded else text


def test_names_that_are_far_longer_than_the_index_are_refused():
    head = entry(b"a" * 0xFFF, padded=False)[:62]
    index = b"DIRC" + struct.pack(">II", 4, 5001) + head + b"\0" + b"a" * 16_000 + b"\0" + (head + b"\1b\0") * 5000
    assert objection(index + bytes(20), TOP) == b"an index whose names are too long"


def read_in_two_ways(entries, extensions=b""):
    """With SHA-256 it has harmless entries, and one extension that covers the rest."""
    body = b"".join(entries) + extensions
    index = bytearray(b"DIRC" + struct.pack(">II", 2, len(entries)) + body)
    at = 12
    for _ in entries:
        index[at + 72 : at + 74] = b"\1\1"
        at += 336
    size = 0x01010101  # A name can hold no NUL.
    index[at : at + 8] = b"FILL" + size.to_bytes(4)
    filler = at + 8 + size + 32 - len(index) - 8 - 20
    return bytes(index + b"PADS" + filler.to_bytes(4) + bytes(filler + 20))


def test_an_index_is_not_excused_by_being_harmless_with_the_other_hash(tmp_path):
    git(tmp_path, "init", "-q", "--template=")
    (tmp_path / ".git/index").write_bytes(index := read_in_two_ways([entry(b"a" * 20_000), entry(b"b/../../x")]))
    assert b"b/../../x" in git(tmp_path, "ls-files")
    assert objection(index, TOP)


def test_a_sparse_index_is_not_excused_either():
    index = read_in_two_ways([entry(b"a" * 2000), entry(b"b/", 0o40000)], b"sdir\0\0\0\0" * 2)
    assert objection(index, TOP) == b"a sparse index"
