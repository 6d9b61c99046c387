"""Finding git's subcommand."""

import pytest

from sandboxmount.wrappers.git.commands import subcommand


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git status -s", b"status"),
        ("/usr/bin/git --no-pager -c core.quotepath=off -C status commit", b"commit"),
        ("git --git-dir .git --work-tree=. diff", b"diff"),
        ("/usr/lib/git-core/git-status", b"status"),
        ("git add status", b"add"),
        ("git --version", None),
        ("git -C", None),
        ("", None),
    ],
)
def test_subcommand(line, expected):
    assert subcommand(line.encode().split()) == expected
