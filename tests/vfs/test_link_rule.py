"""What a symlink's target is shown as. tests/security checks the rule against the kernel."""

import posixpath

import pytest

from sandboxmount.vfs.link_rule import BLOCKED, contain, placeholder, target_of_placeholder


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
        (".sandboxmount-blocked-link/x", "/w", 0, None),
        ("/etc/x", "/", 1, "../etc/x"),
        ("/" + "x/" * 2040 + "x", "/", 9, None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_a_target_is_shown_as(target, root, depth, shown):
    assert contain(target.encode(), root.encode(), depth) == (shown and shown.encode())


@pytest.mark.parametrize("target", [b"/etc/passwd", b"../../x", b"a/./../..", b"../" * 1365, b"x/..y" * 819])
def test_a_placeholder_leads_nowhere_even_when_normalised(target):
    shown = placeholder(target)
    assert len(shown) <= 4095
    assert posixpath.normpath(shown).split(b"/")[0] == BLOCKED
    assert shown.replace(b"(..)", b"..").startswith(BLOCKED + b"/" + target[:100])


@pytest.mark.parametrize("target", [b"/", b"//a/", b"../(..)/((..))/(../..)/x..y", b"/x/(cut)", BLOCKED + b"/(..)"])
def test_a_placeholder_turns_back_into_its_target(target):
    assert target_of_placeholder(placeholder(target)) == target


@pytest.mark.parametrize("text", [b"a/b", BLOCKED, BLOCKED + b"/", BLOCKED + b"/../x", placeholder(b"/x" * 2047)])
def test_other_text_is_not_turned_back(text):
    assert target_of_placeholder(text) is None
