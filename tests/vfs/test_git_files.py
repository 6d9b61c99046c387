"""What git's files mean, checked against those that the real git writes."""

import os
from pathlib import Path

import pytest
import trio

from sandboxmount.vfs.git_files import GitFile, checkout, git_file, meaning
from tests.harness.scene import GIT


async def read(path):
    file = Path(os.fsdecode(path))
    return file.read_bytes() if file.is_file() else None


async def meaning_after(script, top, name):
    await trio.run_process(["sh", "-ec", script], cwd=top, env=os.environ | GIT)
    return await meaning(git_file(bytes(top / ".git" / name)), read)


@pytest.mark.parametrize(
    ("path", "parts"),
    [
        (b"/r/.git/index", (b"/r/.git", b"/r/.git", b"index")),
        (b"/r.git/refs/heads/a.git/b", (b"/r.git", b"/r.git", b"refs/heads/a.git/b")),
        (b"/r/.git/worktrees/w/HEAD", (b"/r/.git/worktrees/w", b"/r/.git", b"HEAD")),
        (b"/r/.git/modules/a/b/logs/HEAD", (b"/r/.git/modules/a/b", b"/r/.git/modules/a/b", b"logs/HEAD")),
        (b"/r/.git/reftable/tables.list.lock", None),
        (b"/r/index.lock", None),
    ],
)
def test_a_path_is_split(path, parts):
    assert git_file(path) == parts


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
@pytest.mark.parametrize("version", [2, 3, 4])
async def test_an_index_means_its_entries(tmp_path, version, hashes):
    start = f"""git init --object-format={hashes}; mkdir d; touch a bb d/ccc d/{"x" * 200} e; git add a bb d
        test {version} = 2 || git add -N e; git update-index --index-version {version}"""
    seen = [await meaning_after(start, tmp_path, "index")]
    assert await meaning_after("touch -d @1 a d/*; git status; git write-tree", tmp_path, "index") == seen[0]
    for script in ("echo >a; git add a", "chmod +x bb; git add bb", "git mv d/ccc d/ccd", "git rm -f a"):
        seen.append(await meaning_after(script, tmp_path, "index"))
    assert len(set(seen)) == len(seen)


async def test_a_ref_means_the_same_when_it_is_packed(tmp_path):
    commit, name = "git commit --allow-empty -m x", "refs/heads/main"
    loose = await meaning_after(f"git init -b main; {commit}; git branch main2", tmp_path, name)
    assert await meaning_after("git pack-refs --all", tmp_path, name) == loose
    assert await meaning_after(f"{commit}; git pack-refs --all", tmp_path, name) != loose


async def test_a_forged_head_leads_to_no_other_file_and_a_forged_index_is_only_bytes():
    files = {b"/.git/HEAD": b"ref: refs/../../secret", b"/.git/index": b"DIRC\0\0\0\4" + b"\xff" * 99}

    async def read_known(path):
        return files[path]

    assert await checkout(b"/.git", GitFile(b"/.git", b"/.git", b"index"), read_known)
