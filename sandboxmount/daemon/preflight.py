"""Checks that need no sandbox, and so come before the slow part of mounting."""

import importlib
import os
import re
import shutil
import stat
import sys
import tempfile
from pathlib import Path

from sandboxmount.daemon import client, directories, mount_table
from sandboxmount.daemon.errors import ExitCode, Failure
from sandboxmount.daemon.plan import Plan
from sandboxmount.daemon.source import LOCAL

_DEVICE = "/dev/fuse"
_FUSE_CONF = Path("/etc/fuse.conf")


def check(plan: Plan) -> None:
    check_fuse()
    if "allow_other" in plan.kernel_options:
        _check_allow_other()
    _check_nothing_hidden(plan)
    check_vacant(plan.mountpoint)
    _check_directory(plan.mountpoint)


def check_fuse() -> None:
    if not os.path.exists(_DEVICE):
        raise _refusal(f"{_DEVICE} is missing: run `sudo modprobe fuse`, or give the container `--device {_DEVICE}`")
    if not os.access(_DEVICE, os.R_OK | os.W_OK):
        raise _refusal(f"you may not use {_DEVICE}: its usual mode is 666, so run `sudo chmod 666 {_DEVICE}`")
    if not shutil.which("fusermount3"):
        raise _refusal("fusermount3 is not on PATH: install the fuse3 package")
    try:
        importlib.import_module("sandboxmount.fuse")
    except ImportError as error:
        raise _refusal(f"cannot load FUSE ({error}): install the fuse3 package, then reinstall sandboxmount") from error


def check_vacant(mountpoint: Path) -> None:
    """Clear what a killed daemon left, and refuse to cover a live mount."""
    while mount := mount_table.at(mountpoint):
        if not client.clear_if_dead(mount):
            raise _refusal(f"{mount.source} is already mounted on {mountpoint}: unmount it, or use another directory")


def _check_allow_other() -> None:
    if os.geteuid() == 0:
        return
    if not (os.access(_FUSE_CONF, os.R_OK) and re.search(rb"(?m)^\s*user_allow_other\b", _FUSE_CONF.read_bytes())):
        raise _refusal(f"allow_other needs the line user_allow_other in {_FUSE_CONF}")


def _check_nothing_hidden(plan: Plan) -> None:
    """A daemon that touches its own mount waits for itself, for ever."""
    ours = [directories.state(), directories.cache(), directories.runtime(), Path(tempfile.gettempdir())]
    for needed in (*ours, *map(Path, sys.path), Path(__file__).parent):
        if plan.mountpoint in (needed, *needed.parents) or _holds(plan.mountpoint, needed):
            raise _refusal(f"a mount on {plan.mountpoint} would hide {needed}, which it needs: use another directory")
    source = Path(plan.source.path)
    if plan.source.provider == LOCAL and (plan.mountpoint.is_relative_to(source) or _holds(plan.mountpoint, source)):
        raise _refusal(f"{plan.source} and {plan.mountpoint} lie one inside the other: use another directory")


def _holds(directory: Path, path: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(directory)


def _check_directory(mountpoint: Path) -> None:
    try:
        mode = mountpoint.stat().st_mode
    except FileNotFoundError:
        raise _refusal(f"the mountpoint {mountpoint} does not exist: make it with `mkdir -p`") from None
    except OSError as error:
        raise _refusal(f"cannot mount on {mountpoint}: {error.strerror}") from error
    if not stat.S_ISDIR(mode):
        raise _refusal(f"the mountpoint {mountpoint} is not a directory")
    if not os.access(mountpoint, os.W_OK | os.X_OK) and os.geteuid() != 0:
        raise _refusal(f"you may not write to the mountpoint {mountpoint}: use a directory that you own")


def _refusal(message: str) -> Failure:
    return Failure(message, ExitCode.USAGE)
