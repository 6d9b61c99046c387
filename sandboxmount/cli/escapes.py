"""Keeps a program in the sandbox from reaching this machine through the user's terminal.

Terminals take requests for the clipboard, for files and for passing bytes to an outer terminal as control strings, and
each has its own. So every control string is dropped, except a few kinds that only affect the display.

An ESC is let through only together with the text that shows it to be harmless. So neither a cut between two writes, nor
the other stream's output, nor what is dropped in between can complete a request.
"""

import codecs
import re

# Titles, colours, links, the pointer's shape and prompt marks; then sixel images, and questions about the terminal.
_HARMLESS = r"\](?:[01248]|1[0-9]|2[12]|104|11[0-9]|133)(?:[;\a]|\x1b\\)|P(?:[0-9;]{0,12}|[$+])q"
_IN_STRING = r"[^\a\x18\x1a\x1b]"
_DROPPED = re.compile(
    rf"""
    \x1b%[@G]  # Outside UTF-8, a byte of an ordinary character could start a control string.
    | \x1b\](?:R|P[0-9A-Fa-f]{{7}})  # The Linux console's palette, which has no terminator.
    | \x1b(?!{_HARMLESS}) (?:
        (?P<undecided> (?:%|[\]P]{_IN_STRING}{{0,16}}\x1b?)? \Z )
        | [\]PX^_]{_IN_STRING}* (?: [\a\x18\x1a] | \x1b\\ | (?P<unfinished> \x1b?\Z ) )?
        | (?![ -$&-|~])  # A terminal skips controls after ESC, and Terminology's requests start with a brace.
    )
    | \x18  # It starts a ZMODEM transfer.
    """,
    re.VERBOSE,
)
_EIGHT_BIT_CONTROL = re.compile("[\x80-\x9f]")
_DROPPED_STRING = "\x1b_"


class EscapeFilter:
    """Filters one stream. Between calls it holds at most a few characters."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding)("replace")
        self._held = ""

    def feed(self, data: bytes) -> bytes:
        text, self._held = self._held + _EIGHT_BIT_CONTROL.sub("\ufffd", self._decoder.decode(data)), ""
        return _DROPPED.sub(self._drop, text).encode(self._encoding, "replace")

    def _drop(self, found: re.Match[str]) -> str:
        if found["undecided"] is not None:
            self._held = found[0]
        elif found["unfinished"] is not None:
            self._held = _DROPPED_STRING + found["unfinished"]
        return ""
