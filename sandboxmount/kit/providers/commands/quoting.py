"""Writes a command as one line that every login shell reads alike, csh and fish included."""

import errno
import re
import shlex

from sandboxmount.kit._errors import ErrorKind, SandboxError

_LONGEST_LINE = 127 << 10  # The line is one argument of that shell, and Linux allows an argument 128 KiB.
# Shells agree on what is inside single quotes, apart from these bytes.
_DISPUTED = re.compile(rb"[^ -~]|['\\!]")

READ_COMMAND = """sh -c 'IFS= read -r line && eval "$(printf %b "$line")"'"""
"""A short line that runs what `command_input` gives it, and leaves the rest of the input to that command."""


def command_line(argv: list[str], limit: int = _LONGEST_LINE) -> str:
    """The line holds only printable ASCII, and the only command in it that the login shell sees is constant."""
    return f"""sh -c 'eval "$(printf %b "$1")"' sh '{_escaped(argv, limit)}'"""


def command_input(argv: list[str]) -> bytes:
    return f"{_escaped(argv, _LONGEST_LINE)}\n".encode()


def _escaped(argv: list[str], limit: int) -> str:
    script = f"exec {shlex.join(argv)}".encode()
    escaped = _DISPUTED.sub(lambda found: b"\\0%03o" % found[0][0], script).decode()
    if len(escaped) > limit:
        message = f"argv must be at most {limit:,} bytes here, once quoted"
        raise SandboxError(ErrorKind.INVALID_ARGUMENT, message, field="argv", errno=errno.E2BIG)
    return escaped
