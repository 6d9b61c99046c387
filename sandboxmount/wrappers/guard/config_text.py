"""The lines of a git config, and the comments that stand for those which git must not obey.

A line is shown only if it is exactly a header, a comment or one entry. So no parser here has to agree with git's about
anything harder. Git and libgit2 copy comments through, so what they write back still holds every hidden line.
"""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

BOM = b"\xef\xbb\xbf"
_MARKER = b"#sandboxmount-"
_HIDDEN = _MARKER + b"hidden: "
_REWRITTEN = re.compile(rb"(.*) " + _MARKER + rb"stored ([0-9a-f]{8}): (.*)")
_UNESCAPED = bytes(set(range(0x20, 0x7F)) - set(b"%\\#")) + b"\t"

_END = rb"(?:[#;][^\r\n\0]*(?<!\\))?\r?"
_BLANK = re.compile(rb"[ \t]*" + _END)
_HEADER = re.compile(rb'[ \t]*\[([A-Za-z0-9-]+)(?: "([^"\\\r\n\0]*)")?\][ \t]*' + _END)
# Possessive repeats would do here, but before Python 3.11.5 they match what they should not.
_VALUE = rb'(?:[^"\\#;\r\n\0]|\\["\\]|"(?:[^"\\\r\n\0]|\\["\\])*")*'
_ENTRY = re.compile(rb"[ \t]*([A-Za-z][A-Za-z0-9-]*)[ \t]*(?:=(" + _VALUE + rb")" + _END + rb"|\r?)")
_LINE = re.compile(rb"(?:\\\r?\n|\\[^\n]|[^\n])*")
_OPENS_SECTION = re.compile(rb"(^|[\r\n])[^\w#;\r\n]*\[")


class Entry(NamedTuple):
    section: bytes  # In lower case, as is the key.
    subsection: bytes | None
    key: bytes
    value: bytes

    @property
    def name(self) -> bytes:
        """With a star for the subsection."""
        return self.section + (b"." if self.subsection is None else b".*.") + self.key


class Line(NamedTuple):
    text: bytes  # With the lines that continue it, and no final newline.
    header: bytes  # That of its section, which may be this line.
    is_header: bool
    is_inert: bool  # It is a comment or a plain header.
    entry: Entry | None  # None unless it is one plain entry under a plain header.

    @property
    def with_header(self) -> bytes:
        return self.header if self.is_header else self.header + b" " + self.text.strip()


def lines_of(config: bytes) -> Iterator[Line]:
    header, section, at = b"", None, 0
    while at <= len(config) and (found := _LINE.match(config, at)):
        text, at = found[0], found.end() + 1
        is_plain = _MARKER not in text
        if _OPENS_SECTION.search(text):
            header, section = text.strip(), _HEADER.fullmatch(text) if is_plain else None
            yield Line(text, header, True, section is not None, None)
        elif is_plain and section and (parts := _ENTRY.fullmatch(text)):
            value = b"true" if parts[2] is None else re.sub(rb'\\(.)|"', rb"\1", parts[2].strip(b" \t"))
            yield Line(text, header, False, False, Entry(section[1].lower(), section[2], parts[1].lower(), value))
        else:
            yield Line(text, header, False, is_plain and _BLANK.fullmatch(text) is not None, None)


def hidden(line: Line) -> bytes:
    return _HIDDEN + _escaped(line.text)


def with_value(entry: Entry, value: bytes) -> bytes:
    """`value` must hold no newline."""
    return b'\t%s = "%s"' % (entry.key, re.sub(rb'["\\]', rb"\\\g<0>", value))


def rewritten(line: Line, shown: bytes) -> bytes:
    """The checksum tells whether someone has edited the value and left the comment."""
    return b"%s %sstored %08x: %s" % (shown, _MARKER, _checksum(shown), _escaped(line.text))


def restored(text: bytes) -> tuple[bytes, bool]:
    """The stored line for one that was written back, and whether it is one that we had marked."""
    if text.lstrip().startswith(_HIDDEN):
        return unquote_to_bytes(text.lstrip().removeprefix(_HIDDEN).removesuffix(b"\r")), True
    if not (found := _REWRITTEN.fullmatch(text)):
        return text, False
    is_intact = int(found[2], 16) == _checksum(found[1])
    return (unquote_to_bytes(found[3].removesuffix(b"\r")), True) if is_intact else (found[1], False)


def _checksum(shown: bytes) -> int:
    """A writer may indent and quote a line in its own way."""
    key, _, value = shown.partition(b"=")
    return zlib.crc32(key.strip().lower() + value.strip().strip(b'"'))


def _escaped(text: bytes) -> bytes:
    return quote_from_bytes(text, _UNESCAPED).encode()
