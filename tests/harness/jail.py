"""The filesystem that a stand-in sees: an image's programs, /workspace and a /tmp of its own.

No path in it is the same outside, so sandboxmount can reach the files only through the provider's SDK.
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.harness.servers import REPOSITORY

WORKSPACE = "/workspace"
IMAGES = ("python", "coreutils", "busybox", "bare")
HIDDEN = "/.standin"  # What the stand-in itself needs; not on the sandbox's PATH.


def jail(backing):
    """The start of a command that sees this machine's programs, and `backing` as its workspace."""
    command = ["bwrap", "--die-with-parent", "--unshare-pid", "--proc", "/proc", "--dev", "/dev"]
    if os.geteuid() == 0:
        command += ["--cap-add", "ALL"]
    command += ["--bind", backing, WORKSPACE, "--chdir", "/"]
    for path in ("/usr", "/etc", "/bin", "/lib", "/lib64"):
        command += ["--ro-bind-try", path, path]
    return command


def python_in_jail(image, backing, tmp, programs, shared=()):
    """The start of a command that runs Python in the jail. `programs` is an empty directory for the image's /bin.

    Each directory in `shared` is shown, by its last name, below HIDDEN.
    """
    command = [*jail(backing), "--bind", tmp, "/tmp", "--ro-bind", sys.base_prefix, sys.base_prefix]
    command += ["--dir", HIDDEN, "--ro-bind", "/usr", f"{HIDDEN}/usr"]
    command += ["--ro-bind", sysconfig.get_path("purelib"), f"{HIDDEN}/site"]
    command += ["--ro-bind", REPOSITORY / "tests", f"{HIDDEN}/code/tests"]
    for directory in shared:
        command += ["--ro-bind", directory, f"{HIDDEN}/{directory.name}"]
    if image != "python":
        for name, target in _programs(image).items():
            (programs / name).symlink_to(f"{HIDDEN}/usr/bin/{target}")
        command += ["--ro-bind", programs, "/usr/bin", "--ro-bind", programs, "/bin"]
    command += ["--setenv", "PYTHONHOME", sys.base_prefix, "--setenv", "PYTHONPATH", f"{HIDDEN}/code:{HIDDEN}/site"]
    python = os.path.realpath(sys.executable)
    return [*command, HIDDEN + python if python.startswith("/usr/bin/") else python, "-S", "-B"]


def busybox_applets():
    return subprocess.run(["busybox", "--list"], capture_output=True, text=True, check=True, timeout=30).stdout.split()


def _programs(image):
    """Each name in the image's /bin, with the program of this machine that it runs."""
    if image == "coreutils":  # An image such as node:slim.
        return {path.name: path.name for path in Path("/usr/bin").iterdir() if "python" not in path.name}
    if image == "busybox":
        return dict.fromkeys(["busybox", *busybox_applets()], "busybox")
    if image == "bare":
        return {}
    raise ValueError(f"image must be one of {IMAGES}, not {image!r}")
