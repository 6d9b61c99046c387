"""What shells offer for a source or a mount. Nothing here calls a provider, or fails."""

import contextlib
import json
import re
from pathlib import Path

from click.shell_completion import BashComplete, CompletionItem, add_completion_class

from sandboxmount.cli.config_file import ConfigFile
from sandboxmount.common import directories
from sandboxmount.common.errors import Failure

_SAFE = re.compile(r"[\w@%+=:,./~-]+")  # bash puts a completion on the line unquoted.


def names() -> list[str]:
    try:
        return ConfigFile().names()
    except Failure:
        return []


def sources(incomplete: str) -> list[CompletionItem]:
    """Named ones, those that were mounted before, and the hosts of ssh's config."""
    found = names()
    for file in directories.histories().glob("*/source"):
        with contextlib.suppress(OSError, ValueError, LookupError):
            found.append(json.loads(file.read_bytes())[2])
    with contextlib.suppress(OSError):
        lines = re.findall(r"(?im)^\s*Host\s+(.*)", (Path.home() / ".ssh/config").read_text(errors="replace"))
        found += (f"ssh:{host}:" for line in lines for host in line.partition("#")[0].split())
    return [
        CompletionItem(each) for each in dict.fromkeys(found) if each.startswith(incomplete) and _SAFE.fullmatch(each)
    ]


@add_completion_class
class _Bash(BashComplete):
    """bash makes a word of each colon, and replaces only what follows the last."""

    _typed = 0

    def get_completion_args(self) -> tuple[list[str], str]:
        words, incomplete = super().get_completion_args()
        while words and (incomplete.startswith(":") or (incomplete and words[-1] == ":")):
            incomplete = words.pop() + incomplete
        self._typed = incomplete.rfind(":") + 1
        joined = re.sub("\0:\0", ":", "\0".join(words))
        return joined.split("\0") if words else [], incomplete

    def format_completion(self, item: CompletionItem) -> str:
        return super().format_completion(CompletionItem(item.value[self._typed :], item.type))
