"""Trees that are written outside the mount."""

import os
import subprocess
import tempfile

import pytest

from sandboxmount.history.export import Export
from sandboxmount.history.records import DIRECTORY, FILE, LINK, Version
from sandboxmount.history.rescue import Rescue

BRANCH = b"ref: refs/heads/main\n"


def git_finds_repository(directory, ceiling):
    env = os.environ | {"GIT_CEILING_DIRECTORIES": str(ceiling)}
    return not subprocess.run(["git", "rev-parse"], cwd=directory, env=env, capture_output=True, check=False).returncode


@pytest.mark.parametrize("name", [b".git", b"bare", b".git/modules/inner"])
@pytest.mark.parametrize(("kind", "head"), [(FILE, BRANCH), (FILE, b"aB" * 20), (LINK, b"refs/heads/main")])
def test_git_finds_no_repository_until_head_gets_its_name_back(tmp_path, name, kind, head):
    export = Export(tmp_path / "copy", b"/w")
    export.write(Version(kind, b"/w/%s/HEAD" % name, mode=0o644), head)
    for each in (b"objects", b"refs"):
        export.write(Version(DIRECTORY, b"/w/%s/%s" % (name, each), mode=0o755), b"")
    directory = tmp_path / "copy" / name.decode().replace(".git", ".git.untrusted")
    assert not export.problems and not git_finds_repository(directory, tmp_path)
    (directory / "HEAD.untrusted").rename(directory / "HEAD")
    assert git_finds_repository(directory, tmp_path)


def test_only_what_git_could_take_for_head_is_renamed(tmp_path):
    export = Export(tmp_path / "copy", b"/w")
    for name, data in {b"HEAD": b"a heading", b"head": BRANCH, b"ORIG_HEAD": BRANCH}.items():
        with tempfile.TemporaryFile(buffering=0) as file:
            os.pwrite(file.fileno(), data, 0)
            export.write(Version(FILE, b"/w/" + name, mode=0o644), file)
    found = {path.name: path.read_bytes() for path in (tmp_path / "copy").iterdir()}
    assert found == {"HEAD": b"a heading", "head.untrusted": BRANCH, "ORIG_HEAD": BRANCH}


def test_an_unsent_head_is_rescued_as_the_sandboxs_would_be(tmp_path):
    (exported := tmp_path / "unsent/files/w/bare").mkdir(parents=True)
    (exported / "HEAD.untrusted").write_bytes(BRANCH)
    rescue = Rescue(tmp_path / "copy", b"/w")
    entry = {"change": "write", "file": "files/w/bare/HEAD.untrusted", "parked": "refused"}
    rescue.add_unsent([entry], tmp_path / "unsent", only_parked=True)
    assert [path.name for path in (tmp_path / "copy/bare").iterdir()] == ["HEAD.untrusted"]
