"""Writes a command as one line that every login shell reads alike, csh and fish included."""

import errno
import re
import shlex

from sandboxmount.kit._errors import ErrorKind, SandboxError

_LONGEST_LINE = 127 << 10  # The line is one argument of that shell, and Linux allows an argument 128 KiB.
# Shells agree on what is inside single quotes, apart from these bytes.
_DISPUTED = re.compile(rb"[^ -~]|['\\!]")


def command_line(argv: list[str]) -> str:
    """The line holds only printable ASCII, and the only command in it that the login shell sees is constant."""
    script = f"exec {shlex.join(argv)}".encode()
    escaped = _DISPUTED.sub(lambda found: b"\\0%03o" % found[0][0], script).decode()
    if len(escaped) > _LONGEST_LINE:
        message = f"argv must be at most {_LONGEST_LINE:,} bytes here, once quoted"
        raise SandboxError(ErrorKind.INVALID_ARGUMENT, message, field="argv", errno=errno.E2BIG)
    return f"""sh -c 'eval "$(printf %b "$1")"' sh '{escaped}'"""
