"""Replies that the stand-ins never give: absurd ones, and Daytona's spelling of special files."""

import errno
from datetime import UTC, datetime

import pytest
from daytona import v2 as daytona

from sandboxmount.kit import ErrorKind, FileType, SandboxError
from sandboxmount.kit.providers.daytona.files import describe as describe_daytona
from sandboxmount.kit.providers.modal.errors import tool_error
from sandboxmount.kit.providers.modal.files import describe as describe_modal
from sandboxmount.kit.providers.replies import delay_or_none, entry_path, errno_in, path_within
from tests.kit.support import fails


def daytona_entry(**fields):
    plain = {"name": "x", "path": "/x", "size": 0, "is_dir": False, "mode": "-rwxr-xr-x", "permissions": "0755"}
    plain |= {"owner": "0", "group": "0", "modified_at": datetime.now(UTC), "mod_time": ""}
    return describe_daytona("/x", daytona.FileInfo(**plain | fields))


@pytest.mark.parametrize(
    ("letters", "file_type", "permissions"),
    [
        ("ug", FileType.FILE, 0o6755),
        ("dt", FileType.DIRECTORY, 0o1755),
        ("L", FileType.SYMLINK, 0o755),
        ("p", FileType.FIFO, 0o755),
        ("S", FileType.SOCKET, 0o755),
        ("Dc", FileType.CHARACTER_DEVICE, 0o755),
        ("D", FileType.BLOCK_DEVICE, 0o755),
    ],
)
def test_daytonas_mode_letters(letters, file_type, permissions):
    info = daytona_entry(mode=f"{letters}rwxr-xr-x")
    assert (info.type, info.permissions) == (file_type, permissions)


def test_daytonas_empty_fields_are_none():
    info = daytona_entry(permissions="9", owner="", group="", modified_at=datetime(1, 1, 1, tzinfo=UTC))
    assert (info.permissions, info.owner, info.group, info.modified_at) == (None, None, None, None)


@pytest.mark.parametrize(
    "absurd",
    [None, "", "a\0b", "\ud800", "x" * 5000, -(10**400), 1e300, float("nan"), [], {}],
    ids=lambda value: ascii(value)[:12],
)
def test_an_absurd_field_is_none_or_an_error(absurd):
    optional = ("mode", "permissions", "owner", "group", "modified_time", "symlink_target")
    info = describe_modal("/x", {"type": "symlink", "size": 1, **dict.fromkeys(optional, absurd)})
    assert {info.permissions, info.owner, info.group, info.modified_at, info.link_target} == {None}
    for field in ("type", "size"):
        with fails(ErrorKind.FAILED):
            describe_modal("/x", {"type": "file", "size": 1, field: absurd})
    with fails(ErrorKind.FAILED):
        entry_path("/", absurd)


def test_a_name_cannot_leave_its_directory():
    for name in (".", "..", "a/b", "/etc"):
        with fails(ErrorKind.FAILED):
            entry_path("/work", name)


def test_an_event_cannot_leave_its_watch():
    for path in ("/", "/ab", "/a/../b", "a", "/a/\0"):
        assert path_within("/a", path) is None
    assert [path_within("/a", path) for path in ("/a", "/a/..b", "//a/./b/")] == ["/a", "/a/..b", "/a/b"]
    assert [path_within(root, "/a/b") for root in ("/", "/a/", "//a")] == ["/a/b", "/a/b", "//a/b"]


def test_a_retry_hint_is_at_most_an_hour():
    hints = (1.5, 10**400, float("inf"), float("nan"), -1, "1")
    assert [delay_or_none(hint) for hint in hints] == [1.5, 3600, 3600, None, None, None]


def test_only_the_end_of_a_message_names_the_errno():
    assert errno_in("write /a: no space left on device") == errno.ENOSPC
    assert errno_in("Read-only file system (os error 30)") == errno.EROFS
    assert errno_in("open /a: no such file or directory: something else") is None


@pytest.mark.parametrize("report", [b"", b"\xff", b"[]", b"[" * 50_000, b'{"error_kind": [], "message": 1}'], ids=len)
def test_a_garbled_error_report_is_a_plain_failure(report):
    assert tool_error("/x", 1, report).kind is ErrorKind.FAILED


def test_an_error_is_one_short_printable_line():
    text = str(SandboxError(ErrorKind.FAILED, "a\nb\x1b[2J" + "c" * 9999, provider="modal", operation="stat"))
    assert text.startswith("modal stat: a b?[2Jc")
    assert len(text) < 600
