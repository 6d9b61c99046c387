"""The script as a command line."""

import base64
import functools
import zlib
from importlib import resources

from sandboxmount.remote.batched import script
from sandboxmount.remote.batched.script.boot import PACKAGE


@functools.cache
def command() -> tuple[str, ...]:
    sources = {
        file.name.removesuffix(".py"): file.read_text("utf-8")
        for file in resources.files(script).iterdir()
        if file.name.endswith(".py")
    }
    boot = sources.pop("boot")
    modules = [PACKAGE, sources.pop("__init__")]
    for name in sorted(sources):
        modules += (f"{PACKAGE}.{name}", sources[name])
    packed = base64.b64encode(zlib.compress("\0".join(modules).encode())).decode()
    # Isolated from the sandbox's own modules and settings, and writing no bytecode.
    return ("python3", "-I", "-S", "-B", "-X", "utf8", "-c", boot, packed)
