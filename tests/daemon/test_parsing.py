"""Sources, the mount table, control messages and printed text."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxmount.daemon import mount_table, protocol
from sandboxmount.daemon.errors import Failure
from sandboxmount.daemon.source import Source
from sandboxmount.daemon.text import printable

quickly = settings(derandomize=True, max_examples=150, deadline=None, database=None)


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
        ("mybox", "daytona:NAME"),
        ("/mnt/sbx", "daytona:NAME"),
        ("e2b:box", "daytona:NAME"),
        ("daytona:", "missing"),
        ("daytona::/w", "missing"),
        ("local:", "name a directory"),
        ("sbx_1/workspace", "sbx_1:/workspace"),
        ("sbx_1:workspace", "absolute"),
        ("sbx_1:~/x", "absolute"),
    ],
)
def test_a_wrong_source_says_what_to_write(text, advice):
    with pytest.raises(Failure, match=advice):
        Source.parse(text)


@quickly
@given(st.lists(st.sampled_from(["sbx_1", "sb-1", "daytona:", "modal:", "local:", ":", "/", ".", "a", " "])))
def test_a_source_prints_as_text_that_parses_back(pieces):
    try:
        source = Source.parse("".join(pieces))
    except Failure:
        return
    assert Source.parse(str(source)) == source


def test_the_mount_table_keeps_odd_names_and_skips_other_filesystems():
    table = (
        b"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        b"21 20 0:50 / /m\\040-\\040\\134\\012\xff rw shared:1 - fuse.sandboxmount local:/a\\040b rw,user_id=7\n"
        b"22 20 0:51 / /s rw - fuse.sshfs host: rw,user_id=7\n"
        b"23 20 0:52 / /t rw - tmpfs  rw\n"
    )
    expected = mount_table.Mount(Path(os.fsdecode(b"/m - \\\n\xff")), "local:/a b", "0:50", Path("/"), 7)
    assert mount_table.parse(table) == [expected]


@quickly
@given(st.lists(st.binary(max_size=20).map(os.fsdecode), max_size=4), st.integers(1, 9))
def test_messages_survive_any_split(names, step):
    wire = b"".join(protocol.encode({"path": name}) for name in names)
    decoder, received = protocol.Decoder(), []
    for start in range(0, len(wire), step):
        decoder.feed(wire[start : start + step])
        received += [message["path"] for message in iter(decoder.take, None)]
    assert received == names


def test_printed_text_has_no_control_characters():
    assert printable(os.fsdecode("é\x1b[2J\n\u202e".encode() + b"\xff")) == "é\\x1b[2J\\n\\u202e\\xff"
