"""A program in the sandbox can draw on the user's terminal, and ask it for nothing else."""

import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandboxmount.cli.escapes import EscapeFilter
from tests.daemon.support import shell
from tests.harness.mounts import mounted
from tests.harness.terminals import on_terminal

UNKNOWN = "\ufffd".encode()
HARMLESS = [
    "plain\r\n\t\a\b\x0e\x0f “Ý” 😀".encode(),
    b"\x1b[?1049h\x1b[2J\x1b[1;1H\x1b[38;2;1;2;3m\x1b[?1006h\x1b[6n\x1b[>4;2m",
    b"\x1b(B\x1b)0\x1b7\x1b8\x1b=\x1b>\x1bM\x1bc\x1b#8",
    b"\x1b]0;title\a\x1b]11;?\x1b\\\x1b]112\a\x1b]104\x1b\\\x1b]133;A\a",
    b"\x1b]8;;https://example.com/a/long/address\x1b\\link\x1b]8;;\x1b\\",
    b"\x1bP0;1;0q#0;2;0;0;0~~@@-\x1b\\\x1bP+q544e\x1b\\\x1bP$qm\x1b\\",
]
REQUESTS = {
    "read": (b"\x1b]52;c;?\a", b""),
    "write": (b"\x1b]52;c;" + b"QUJD\n" * 20 + b"\x1b\\", b""),
    "zeros": (b"\x1b]" + b"0" * 40 + b"52;c;?\a", b""),
    "control in the number": (b"\x1b]\x005\n2;c;?\a", b""),
    "control after ESC": (b"\x1b\x00]52;c;?\a", b"\x00]52;c;?\a"),
    "delete after ESC": (b"\x1b\x7f]52;c;?\a", b"\x7f]52;c;?\a"),
    "8-bit": (b"\x9d52;c;?\x9c", UNKNOWN + b"52;c;?" + UNKNOWN),
    "8-bit in UTF-8": (b"\xc2\x9d52;c;?\a", UNKNOWN + b"52;c;?\a"),
    "leaving UTF-8": ("\x1b%@Ý52;".encode(), "Ý52;".encode()),
    "inside a title": (b"\x1b]0;a\x1b]52;c;?\a", b"\x1b]0;a"),
    "around another": (b"\x1b\x1b]52;c;?\a]52;c;?\a", b"]52;c;?\a"),
    "around a number": (b"\x1b]1\x1b_\a337;Copy=:QQ==\a", b"337;Copy=:QQ==\a"),
    "ended by a colour": (b"\x1b]52;c;?\x1b[m", b"\x1b[m"),
    "tmux": (b"\x1bPtmux;\x1b\x1b]52;c;?\a\x1b\\", b"\x1b\\"),
    "screen": (b"\x1bP\x1b]52;c;?\a\x1b\\", b"\x1b\\"),
    "screen in parts": (b"\x1bP\x1b\x1b\\\x1bP]52;c;?\x1b\\", b"\x1b\\"),
    "kitty's clipboard": (b"\x1b]5522;type=read;Lg==\x1b\\", b""),
    "kitty's files": (b"\x1b]5113;ac=receive;id=1\x1b\\", b""),
    "kitty's images": (b"\x1b_Gt=f;L2Y=\x1b\\", b""),
    "kitty's commands": (b'\x1bP@kitty-cmd{"cmd":"get-text"}\x1b\\', b""),
    "iTerm2": (b"\x1b]1337;CopyToClipboard=\a\x1b]1337;RequestUpload=format=tgz\a", b""),
    "Terminology": (b"\x1b}fr\x00", b"}fr\x00"),
    "ZMODEM": (b"**\x18B00", b"**B00"),
    "console palette": (b"\x1b]R\x1b]P0aabbcc", b""),
}
PIECES = [*(bytes([each]) for each in b"\x1b\x1b\x1b]P_%@\\\a\x18\x00;q01\xc2\x9d"), b"52;", b"\x1b]", b"337;"]


def filtered(*chunks, encoding="utf-8"):
    return b"".join(map(EscapeFilter(encoding).feed, chunks))


@pytest.mark.parametrize(
    ("sent", "shown"), [*REQUESTS.values(), *zip(HARMLESS, HARMLESS, strict=True)], ids=[*REQUESTS, *"123456"]
)
def test_wherever_it_is_cut(sent, shown):
    sent, shown = b"<%s>" % sent, b"<%s>" % shown
    for cut in range(len(sent)):
        assert filtered(sent[:cut], sent[cut:]) == shown
    assert filtered(*(bytes([each]) for each in sent)) == shown


@given(st.lists(st.lists(st.sampled_from(PIECES)).map(b"".join)))
def test_no_write_leaves_a_request_for_another_to_complete(chunks):
    for shown in map(EscapeFilter("utf-8").feed, chunks):
        assert "\x9d" not in shown.decode()
        assert not re.search(rb"\x1b(?![0-9;@q\\]|\](?:[01]|1[01]|11[01])[;\a\x1b]|P[0-9;]*q)", shown)


def test_an_8_bit_locale_keeps_its_letters_and_loses_its_controls():
    assert filtered(b"\xe9\xc3\x9d52;", encoding="iso8859-1") == b"\xe9\xc3?52;"


@pytest.mark.parametrize("start", [b"\x1b]52;c;", b"\x1b]", b"\x1bP", b"\x1b]0;"])
def test_an_endless_string_takes_no_memory(start):
    (escapes := EscapeFilter("utf-8")).feed(start)
    tracemalloc.start()
    try:
        for _ in range(100):
            escapes.feed(b"0" * 65_536)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_terminals_are_filtered_and_pipes_are_exact(make_box, tmp_path):
    box = make_box("local")
    (box.backing / "f").write_bytes(b"\x1b[31m<\x1b]52;c;?\a>\xff")
    with mounted(box, tmp_path / "state") as mount:
        for arguments in (["cat", "f"], ["sh", "-c", "cat f >&2"], ["-t", "cat", "f"]):
            with on_terminal(mount, "exec", *arguments) as console:
                console.expect("\x1b[31m<>")
                assert console.wait() == 0
        with on_terminal(mount, "shell") as console:
            console.type("cat f\n")
            console.expect("\x1b[31m<>")
        shell(mount, "sandboxmount exec cat f | cmp - f; sandboxmount exec -t cat f | cmp - f")
        # Only standard error is a terminal.
        shell(mount, "script -qec 'sandboxmount exec cat f >copy' /dev/null; cmp copy f")
