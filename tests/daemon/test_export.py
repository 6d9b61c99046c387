"""Saving unsent changes as ordinary files."""

import json

import pytest

from sandboxmount import vfs
from sandboxmount.daemon.errors import Failure
from sandboxmount.daemon.export import export
from sandboxmount.remote import RENAME_EXCHANGE, Change, Op


def whole(path, data):
    return Change(Op.WRITE, path, keep=0, extents=((0, len(data)),), size=len(data)), data


def rename(old, new, flags=0):
    return Change(Op.RENAME, old, destination=new, flags=flags), None


@pytest.fixture
def exported(tmp_path):
    """Call it with changes and their spools' contents, for every saved file's contents by name."""

    def run(*steps):
        records = [vfs.JournalRow(number, change) for number, (change, _) in enumerate(steps, start=1)]
        for record, (_, data) in zip(records, steps, strict=True):
            if data:
                record.spool = tmp_path / f"spool{record.number}"
                record.spool.write_bytes(data)
        out = tmp_path / "deep" / "out"
        export(records, {record.number for record in records}, out)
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
    with pytest.raises(Failure, match="not empty"):
        export([], set(), tmp_path)
    with pytest.raises(Failure, match="not a directory"):
        export([], set(), tmp_path / "mine")


def test_a_short_spool_is_an_error_and_not_padded(exported):
    with pytest.raises(Failure, match="cut short"):
        exported((whole(b"/f", b"four")[0], b"fo"))
