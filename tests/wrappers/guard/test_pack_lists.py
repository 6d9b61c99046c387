"""The real git's lists of packs and commit graphs pass, and none that names a file in another directory."""

import errno
import struct

import pytest

from tests.wrappers.guard.conftest import guarded
from tests.wrappers.guard.test_index_entries import git

HASH = b"12" * 20
LAYERS = "w/.git/objects/pack/multi-pack-index.d"


def midx(names, count=1, *, after=b"", version=1):
    table = struct.pack(">4sQ4sQ", b"PNAM", 36, bytes(4), 36 + len(names))
    return b"MIDX" + struct.pack(">BBBBI", version, 1, 1, 0, count) + table + names + after


@pytest.mark.parametrize(
    ("path", "harmless", "harmful"),
    [
        ("w/.git/objects/pack/multi-pack-index", midx(b"a.idx\0", after=b"/"), midx(b"../a.idx\0")),
        ("alternate/pack/multi-pack-index", midx(b"a.idx\0b.idx\0", 2), midx(b"a.idx\0", 2, after=b"b/../c.idx\0")),
        (f"{LAYERS}/multi-pack-index-12.midx", midx(b"a.idx\0", version=2), midx(b"a.idx\0", version=3)),
        (f"{LAYERS}/multi-pack-index-34.midx", b"", midx(b"a.idx\0")[:30]),
        (f"{LAYERS}/multi-pack-index-chain", HASH + b"\n", HASH + b"\n" + HASH + b"/../../a\n"),
        ("w/.git/objects/info/commit-graphs/commit-graph-chain", HASH + b"\n", HASH + b"/../../a\n"),
        ("w/.git/refs/heads/multi-pack-index", HASH + b"\n", b"ref: config\n"),
        ("w/.git/refs/pack/multi-pack-index", midx(b"a.idx\0"), midx(b"../a.idx\0")),
        ("w/.git/remotes/multi-pack-index", b"", midx(b"a.idx\0", after=b"\nURL: /home\n")),
    ],
    ids=["plain", "past-the-chunk", "version", "cut", "chain", "graphs", "ref", "among-refs", "remote"],
)
async def test_a_name_in_another_directory_is_refused(path, harmless, harmful, box, tmp_path, autojump_clock):
    (box.files / "good" / path).put(harmless)
    (box.files / "bad" / path).put(harmful)
    async with guarded(box, tmp_path) as drive:
        assert await drive.read_file(f"good/{path}") == harmless
        with pytest.raises(OSError, match=rf"\[Errno {errno.EACCES}\]"):
            await drive.read_file(f"bad/{path}")


async def test_what_git_writes_is_read_by_each_of_its_names(box, tmp_path, autojump_clock):
    git(tmp_path, "init", "-q", "--template=", "repo")
    for words in ("commit -q --allow-empty -m x", "repack -q", "multi-pack-index write"):
        git(tmp_path / "repo", *words.split())
    text = (tmp_path / "repo/.git/objects/pack/multi-pack-index").read_bytes()
    (box.files / "w/multi-pack-index").put(text)
    async with guarded(box, tmp_path) as drive, drive.opened("w/multi-pack-index"):
        await drive.link("w/multi-pack-index", "multi-pack-index")  # A local clone does this.
        assert await drive.read_file("multi-pack-index") == text
