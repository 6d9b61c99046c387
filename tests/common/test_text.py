"""Text for a terminal or a log."""

import os

from sandboxmount.common.text import printable


def test_printed_text_has_no_control_characters():
    assert printable(os.fsdecode("é\x1b[2J\n\u202e".encode() + b"\xff")) == "é\\x1b[2J\\n\\u202e\\xff"
