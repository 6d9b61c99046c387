"""Saving unsent changes as ordinary files."""

import json
import os

import pytest

from sandboxmount import vfs
from sandboxmount.remote import RENAME_EXCHANGE, Change, Op


def export(rows, destination, damaged=()):
    journal = vfs.JournalContents(vfs.Origin("local", "local", "/"), rows, list(damaged), [])
    return vfs.export_changes(journal, journal.numbers, destination)


def whole(path, data):
    return Change(Op.WRITE, path, keep=0, extents=((0, len(data)),), size=len(data)), data


def rename(old, new, flags=0):
    return Change(Op.RENAME, old, destination=new, flags=flags), None


@pytest.fixture
def exported(tmp_path):
    """Call it with changes and their spools' contents, for every saved file's contents by name."""

    def run(*steps):
        rows = []
        for number, (change, data) in enumerate(steps, start=1):
            if spool := tmp_path / f"spool{number}" if data else None:
                spool.write_bytes(data)
            rows.append(vfs.JournalRow(number, change, spool=spool))
        out = tmp_path / "deep" / "out"
        export(rows, out)
        files = {str(path.relative_to(out)): path.read_bytes() for path in out.parent.rglob("*") if path.is_file()}
        manifest = json.loads(files.pop("changes.json"))
        assert len(manifest) == len(steps)
        assert {entry["file"] for entry in manifest if "file" in entry} == set(files)
        return files

    return run


def test_files_get_the_names_that_renames_gave_them(exported):
    assert exported(
        whole(b"/w/f", b"old"),
        whole(b"/w/tmp", b"new"),
        rename(b"/w/tmp", b"/w/f"),
        whole(b"/w/empty", b""),
        whole(b"/wide", b"beside"),
        rename(b"/w", b"/v"),
        whole(b"/a", b"A"),
        whole(b"/b", b"B"),
        rename(b"/a", b"/b", RENAME_EXCHANGE),
    ) == {
        "files/w/f.1.earlier": b"old",
        "files/v/f": b"new",
        "files/v/empty": b"",
        "files/wide": b"beside",
        "files/a": b"B",
        "files/b": b"A",
    }


def test_only_complete_and_last_contents_get_the_plain_name(exported):
    assert exported(
        whole(b"/log", b"one\n"),
        (Change(Op.WRITE, b"/log", append=True, extents=((4, 8),), size=8), b"\0\0\0\0two\n"),
        (Change(Op.WRITE, b"/db", extents=((2, 4),), size=6), b"..XY.."),
        whole(b"/removed", b"x"),
        (Change(Op.UNLINK, b"/removed"), None),
    ) == {
        "files/log.1.earlier": b"one\n",
        "files/log.2.append": b"two\n",
        "files/db.3.patch": b"\0\0XY\0\0",
        "files/removed.4.earlier": b"x",
    }


def test_no_directory_becomes_a_repository(exported):
    assert exported(whole(b"/r/HEAD", b"ref: refs/heads/main"), whole(b"/bin/head", b"#!/bin/sh")) == {
        "files/r/HEAD.untrusted": b"ref: refs/heads/main",
        "files/bin/head": b"#!/bin/sh",
    }


def test_no_name_leads_outside_or_overwrites(exported, tmp_path):
    assert exported(
        whole(b"/../../escaped", b"1"),
        (Change(Op.SYMLINK, b"/link", target=bytes(tmp_path / "deep")), None),
        whole(b"/link/inside", b"3"),
        whole(b"/link", b"4"),
        whole(b"/f.6.earlier", b"5"),
        whole(b"/f", b"6"),
        whole(b"/f", b"7"),
        (Change(Op.WRITE, b"/" + b"n" * 255, append=True, extents=((0, 1),)), b"8"),
    ) == {
        "1.write": b"1",
        "files/link/inside": b"3",
        "4.write": b"4",
        "files/f.6.earlier": b"5",
        "6.write": b"6",
        "files/f": b"7",
        "8.append": b"8",
    }


def test_a_destination_in_use_is_refused(tmp_path):
    (tmp_path / "mine").write_text("x")
    with pytest.raises(vfs.JournalError, match="not empty"):
        export([], tmp_path)
    with pytest.raises(vfs.JournalError, match="not a directory"):
        export([], tmp_path / "mine")


def test_a_short_spool_is_saved_as_damaged_and_not_padded(exported):
    assert exported((whole(b"/f", b"four")[0], b"fo"), whole(b"/g", b"after")) == {
        "files/f.1.damaged": b"fo",
        "files/g": b"after",
    }


def test_a_write_before_a_damaged_change_to_its_file_is_not_called_the_last(tmp_path):
    (spool := tmp_path / "spool").write_bytes(b"old")
    row = vfs.JournalRow(1, whole(b"/f", b"old")[0], file=5, spool=spool)
    manifest = export([row], tmp_path / "out", [vfs.DamagedRow(2, "cut", file=5)])
    assert [entry["file"] for entry in manifest] == ["files/f.1.earlier", None]


def test_a_damaged_rows_sparse_spool_is_copied_with_its_holes(tmp_path):
    with (spool := tmp_path / "spool").open("wb") as file:
        file.write(b"start")
        os.pwrite(file.fileno(), b"end", 1 << 30)
    export([], tmp_path / "out", [vfs.DamagedRow(1, "cut", spool)])
    with (tmp_path / "out/1.damaged").open("rb") as file:
        assert (file.read(5), os.pread(file.fileno(), 9, 1 << 30)) == (b"start", b"end")
        assert os.fstat(file.fileno()).st_blocks * 512 < 16 << 20


def test_a_file_that_cannot_be_finished_is_removed(tmp_path):
    row = vfs.JournalRow(1, Change(Op.WRITE, b"/f", create=True, size=-1))
    with pytest.raises(OSError, match="Invalid argument"):
        export([row], tmp_path / "out")
    assert list((tmp_path / "out/files").iterdir()) == []
