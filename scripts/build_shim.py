"""Hatch's build hook. It compiles the one C file: into the wheel, or beside its source for an editable install."""

import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = "sandboxmount/fuse/shim/_shim.c"
LIBRARY = "sandboxmount/fuse/shim/_shim.abi3.so"
NEEDS = "a C compiler, pkg-config, and the headers of libfuse 3 and Python (gcc pkg-config libfuse3-dev python3-dev)"


class ShimHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        compile_shim(Path(self.root, SOURCE), built := Path(self._scratch.name, "shim.so"))
        if version == "editable":
            # A running mount has the old file mapped, so it is replaced and not overwritten.
            Path(self.root, LIBRARY).unlink(missing_ok=True)
            shutil.copy(built, Path(self.root, LIBRARY))
        else:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
            build_data["force_include"][str(built)] = LIBRARY

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def compile_shim(source: Path, library: Path) -> None:
    try:
        libfuse = subprocess.check_output(["pkg-config", "--cflags", "fuse3"], text=True)
        flags = shlex.split(f"-shared -fPIC -O2 -Wall {libfuse} {os.environ.get('CFLAGS', '')}")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.check_call([*compiler, *flags, "-I", sysconfig.get_path("include"), source, "-o", library, "-ldl"])
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"cannot compile {source.name}: building sandboxmount needs {NEEDS}") from error
