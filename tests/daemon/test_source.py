"""Parsing and printing SOURCE."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxmount.common.errors import Failure
from sandboxmount.daemon.source import Source


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sbx_1", ("daytona", "sbx_1", "/")),
        (" sbx_1 ", ("daytona", "sbx_1", "/")),
        ("sbx_1:", ("daytona", "sbx_1", "/")),
        ("sbx_1://a//b/./c/../", ("daytona", "sbx_1", "/a/b")),
        ("sbx_1:/a:b c", ("daytona", "sbx_1", "/a:b c")),
        ("sb-1:/w", ("modal", "sb-1", "/w")),
        ("sx-1", ("modal", "sx-1", "/")),
        ("Daytona:my box:/w/", ("daytona", "my box", "/w")),
        ("modal:app/name:/w", ("modal", "app/name", "/w")),
        ("ssh:me@box:/w/", ("ssh", "me@box", "/w")),
        ("ssh:me@[::1]:/w", ("ssh", "me@[::1]", "/w")),
        ("me@box:/w", ("ssh", "me@box", "/w")),
        ("me@box:app/", ("ssh", "me@box", "~/app")),
        ("ssh:box", ("ssh", "box", "/")),
        ("ssh:box:", ("ssh", "box", "~")),
        ("ssh:box:.", ("ssh", "box", "~")),
        ("ssh:box:~/", ("ssh", "box", "~")),
        ("ssh:box:~/app@2", ("ssh", "box", "~/app@2")),
        ("ssh:box:../other", ("ssh", "box", "~/../other")),
        ("ssh:box:2222:/w", ("ssh", "box:2222", "/w")),
        ("ssh:box:2222:", ("ssh", "box:2222", "~")),
        ("ssh:[::1]:22#ab-c:/", ("ssh", "[::1]:22#ab-c", "/")),
        ("ssh://box:/w", ("ssh", "box", "/w")),
        ("ssh://me@box:2222/w", ("ssh", "me@box:2222", "/w")),
        ("ssh://me@[::1]:2222", ("ssh", "me@[::1]:2222", "/")),
        ("ssh://CORP%5Cpat@box/~/a%20b", ("ssh", "CORP\\pat@box", "~/a b")),
        ("ssh:CORP\\pat@box:/w", ("ssh", "CORP\\pat@box", "/w")),
        ("ssh:pat%corp@box:/w", ("ssh", "pat%corp@box", "/w")),
        ("ssh:pat:dev@box:/w", ("ssh", "pat:dev@box", "/w")),
        ("pat:dev@box:app", ("ssh", "pat:dev@box", "~/app")),
        ("sbx_1:~/x", ("daytona", "sbx_1", "~/x")),
        ("docker:1000:1000@web", ("docker", "1000:1000@web", "/")),
        ("docker:sbx_1", ("docker", "sbx_1", "/")),
        ("local:/no/such:dir/", ("local", "local", "/no/such:dir")),
        ("local:~/absent", ("local", "local", os.path.realpath(Path.home() / "absent"))),
        ("local:absent", ("local", "local", os.path.realpath("absent"))),
    ],
)
def test_sources_as_people_type_them(text, expected):
    assert Source.parse(text) == Source(*expected)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "daytona:NAME"),
        ("mybox", "daytona:mybox, modal:mybox"),
        ("box:app", "ssh:box:app"),
        ("box:/w", "ssh:box:/w"),
        ("ssh:box:2222", "ssh:box:2222:/path for a port"),
        ("ssh:box:2222/w", "ssh:box:~/2222/w for a directory"),
        ("ssh:box:app@2", "write the path as ~/path"),
        ("ssh:box:~pat/app", "start with ~/"),
        ("docker://web/app", "docker:NAME:/path"),
        ("docker:web:app", "docker:web:/workspace"),
        ("/mnt/sbx", "daytona:NAME"),
        ("fly:box", "daytona:NAME"),
        ("daytona:", "missing"),
        ("daytona::/w", "missing"),
        ("local:", "name a directory"),
        ("sbx_1/workspace", "sbx_1:/workspace"),
        ("sbx_1:workspace", "absolute"),
    ],
)
def test_a_wrong_source_says_what_to_write(text, advice):
    with pytest.raises(Failure, match=advice):
        Source.parse(text)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(
            [
                "sbx_1",
                "sb-1",
                "daytona:",
                "modal:",
                "ssh:",
                "local:",
                ":",
                "/",
                ".",
                "a",
                " ",
                "@",
                "~",
                "22",
                "[::1]",
                "#",
            ]
        )
    )
)
def test_a_source_prints_as_text_that_parses_back(pieces):
    try:
        source = Source.parse("".join(pieces))
    except Failure:
        return
    assert Source.parse(str(source)) == source


@pytest.mark.parametrize(
    ("text", "name"),
    [("ssh:to@ken@box:/a@b", "ssh:box:/a@b"), ("ssh:token@[::1]", "ssh:[::1]"), ("local:/a@b", "local:/a@b")],
)
def test_the_public_name_has_no_user(text, name):
    assert Source.parse(text).public_name == name
