"""What a symlink's target is shown as. tests/security checks the rule against the kernel."""

import pytest

from sandboxmount.vfs.calls.link_rule import BLOCKED, contain


@pytest.mark.parametrize(
    ("target", "root", "depth", "shown"),
    [
        ("../x", "/w", 1, "../x"),
        ("../x", "/w", 0, None),
        ("a/../x", "/w", 5, None),
        ("/w", "/w", 0, "."),
        ("//w/./x", "/w", 2, "../../x"),
        ("/w/x/", "/w", 0, "x/"),
        ("/w/../w/x", "/w", 0, None),
        ("/work/x", "/w", 0, None),
        ("/etc/x", "/", 1, "../etc/x"),
        ("/" + "x/" * 2040 + "x", "/", 9, None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_a_target_is_shown_as(target, root, depth, shown):
    assert contain(target.encode(), root.encode(), depth) == (shown.encode() if shown else BLOCKED)
