"""Interpreters that a sandbox might have."""

import os
import shutil
import subprocess
from pathlib import Path


def find_python(version):
    """None if this machine has no such Python."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for candidate in (*pyenv.glob(f"versions/{version}.*/bin/python3"), shutil.which(f"python{version}")):
        if candidate and subprocess.run([candidate, "-V"], capture_output=True, check=False).returncode == 0:
            return str(candidate)
    return None
