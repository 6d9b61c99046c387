"""Fits a package of ours into one `python3` command, so that a sandbox runs it with nothing installed."""

import base64
import functools
import zlib
from importlib import resources
from types import ModuleType

from sandboxmount.bundle.boot import PACKAGE


@functools.cache
def command(script: ModuleType) -> tuple[str, ...]:
    """Runs the package's `main.serve`, which finds any further arguments in `sys.argv[2:]`.

    The package gets another name there, so its modules must import each other relatively.
    """
    sources = {
        file.name.removesuffix(".py"): file.read_text("utf-8")
        for file in resources.files(script).iterdir()
        if file.name.endswith(".py")
    }
    modules = [PACKAGE, sources.pop("__init__")]
    for name in sorted(sources):
        modules += (f"{PACKAGE}.{name}", sources[name])
    packed = base64.b64encode(zlib.compress("\0".join(modules).encode())).decode()
    boot = (resources.files(__package__) / "boot.py").read_text("utf-8")
    # Isolated from the sandbox's own modules and settings, and writing no bytecode.
    return ("python3", "-I", "-S", "-B", "-X", "utf8", "-c", boot, packed)
