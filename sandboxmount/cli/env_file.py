"""`--env-file`: credentials for a mount that has no shell to inherit them from, as in fstab."""

import io
import os
import re
import shlex
from pathlib import Path

from dotenv.parser import parse_stream

from sandboxmount.cli.output import warn
from sandboxmount.common.errors import ExitCode, Failure

_MAX_BYTES = 1 << 16
# A line that ends in one shell word. python-dotenv reads some quotes and backslashes differently from a shell.
_SHELL_WORD = re.compile(r"""[^=]*=\s*((?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+)(?:\s+#.*)?""")
# Up to any place in a value that is outside quotes and comments.
_UNQUOTED = r"""[^=]*=(?:[^'"#]|(?<=\S)#|'[^']*'|"[^"]*")*?"""
_CURLY_QUOTE = re.compile(rf"{_UNQUOTED}[\u2018-\u201f\u00ab\u00bb]")
# What follows -o is an option of ssh's. A space after the first = belongs to it only if there is one before it too.
_SECOND_ASSIGNMENT = re.compile(rf"{_UNQUOTED}(?<!\s=)(?<!\s-o)(?<!\s)\s+[A-Za-z_]\w*\s*=")

loaded_names: set[str] = set()  # `enable` gives all of these to the service.


def load(name: str | None) -> None:
    """Add the file's variables to the environment."""
    if name is None:
        return
    path = Path(os.path.expanduser(name))
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_mode & 0o044:
                warn(f"other users can read {path}: run `chmod 600` on it")
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES >> 10} KiB")
        os.environ.update(variables := parse(data.decode("utf-8-sig")))
        loaded_names.update(variables)
    except OSError as error:
        raise Failure(f"cannot read {path}: {error.strerror}", ExitCode.USAGE) from error
    except UnicodeDecodeError:
        raise Failure(f"cannot read {path}: save it as UTF-8", ExitCode.USAGE) from None
    except ValueError as error:
        raise Failure(f"cannot read {path}: {error}", ExitCode.USAGE) from None


def parse(text: str) -> dict[str, str]:
    """An error names the line and never quotes it, since it may hold a secret."""
    variables = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if not line or line.startswith(("#", ";")):
            continue
        if hidden := [char for char in line if char != "\t" and not char.isprintable()]:
            raise ValueError(f"line {number} holds the invisible character U+{ord(hidden[0]):04X}: remove it")
        word = _SHELL_WORD.fullmatch(line)
        if _CURLY_QUOTE.match(line):
            raise ValueError(f"line {number} has curly quotes: replace them with plain ones")
        if _SECOND_ASSIGNMENT.match(line):
            raise ValueError(f"line {number} has two assignments: give each a line, or put the value in quotes")
        (binding, *_) = parse_stream(io.StringIO(line[: word.start(1)] if word else line))
        if binding.key is None or binding.value is None or not binding.key.isidentifier():
            raise ValueError(f"line {number} is not NAME=value, or has an unfinished quote")
        if word and re.match(r"""(?:[^'"\\]|'[^']*'|"[^"]*")*;(\w+=|$)""", word[1]):
            raise ValueError(f"line {number} has a semicolon: give each assignment a line, or put the value in quotes")
        variables[binding.key] = shlex.split(word[1])[0] if word else binding.value
    return variables
