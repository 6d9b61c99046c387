"""Holds the scripts that we run elsewhere, and fits a package of them into one `python3` command."""

import base64
import functools
import os
import sys
import zlib
from pathlib import Path
from types import ModuleType

from sandboxmount.bundle import boot

_SCRIPTS = ("bundle/boot.py", "**/script/*.py", "**/*script.py", "**/snippets/*.sh")
_VARIABLE = "SANDBOXMOUNT_SCRIPT"


@functools.cache
def scripts() -> dict[Path, str]:
    """Each one's text. A daemon calls this as it starts, since an upgrade may replace the files while it runs."""
    top = Path(__file__).parents[1]
    return {path: path.read_text("utf-8") for pattern in _SCRIPTS for path in top.glob(pattern)}


def text_of(script: ModuleType) -> str:
    return scripts()[Path(str(script.__file__))]


def child(script: ModuleType, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that run one module here. Its path comes last, only for `ps` to show."""
    run = f"import os; exec(os.environ[{_VARIABLE!r}])"
    command = [sys.executable, "-I", "-S", "-c", run, *arguments, str(script.__file__)]
    return command, os.environ | {_VARIABLE: text_of(script)}


@functools.cache
def command(script: ModuleType) -> tuple[str, ...]:
    """Runs the package's `main.serve`, which finds any further arguments in `sys.argv[2:]`.

    The package gets another name there, so its modules must import each other relatively.
    """
    directory = Path(str(script.__file__)).parent
    sources = {path.stem: text for path, text in scripts().items() if path.parent == directory}
    modules = [boot.PACKAGE, sources.pop("__init__")]
    for name in sorted(sources):
        modules += (f"{boot.PACKAGE}.{name}", sources[name])
    packed = base64.b64encode(zlib.compress("\0".join(modules).encode())).decode()
    # Isolated from the sandbox's own modules and settings, and writing no bytecode.
    return ("python3", "-I", "-S", "-B", "-X", "utf8", "-c", text_of(boot), packed)
