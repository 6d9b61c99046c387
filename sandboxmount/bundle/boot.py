"""The argument of `python3 -c`. Serves the other modules from the next argument, so that nothing is installed."""

from __future__ import annotations

import binascii
import sys
import zlib
from importlib.machinery import ModuleSpec

OLDEST_PYTHON = (3, 8)
PACKAGE = "sandboxmount_script"


class Bundle:
    def __init__(self, packed: str) -> None:
        names_and_sources = zlib.decompress(binascii.a2b_base64(packed)).decode().split("\0")
        self._sources = dict(zip(names_and_sources[::2], names_and_sources[1::2]))

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: type) -> None:
        exec(compile(self._sources[module.__name__], module.__name__, "exec"), vars(module))  # type: ignore[arg-type]


if __name__ == "__main__":
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("this Python is too old")
    sys.meta_path.insert(0, Bundle(sys.argv[1]))
    sys.exit(__import__(PACKAGE + ".main").main.serve())
