"""Checks that need no sandbox, and so come before the slow part of mounting."""

import importlib
import os
import re
import shlex
import shutil
import stat
import sys
import tempfile
from pathlib import Path

from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted
from sandboxmount.control import bare_mountpoint, client, mount_table
from sandboxmount.daemon.config import MountConfig
from sandboxmount.daemon.source import LOCAL

_DEVICE = "/dev/fuse"
_FUSE_CONF = Path("/etc/fuse.conf")
_MOST_NAMED = 20


def check_can_mount(config: MountConfig) -> None:
    check_fuse()
    if "allow_other" in config.kernel_options:
        _check_allow_other()
    _check_nothing_hidden(config)
    ensure_vacant(config.mountpoint)
    _check_directory(config.mountpoint)


def check_fuse() -> str:
    """Returns the version of libfuse."""
    if not os.path.exists(_DEVICE):
        raise _usage_error(
            f"{_DEVICE} is missing: run `sudo modprobe fuse`, or give the container `--device {_DEVICE}`"
        )
    if not os.access(_DEVICE, os.R_OK | os.W_OK):
        raise _usage_error(f"you may not use {_DEVICE}: its usual mode is 666, so run `sudo chmod 666 {_DEVICE}`")
    if not shutil.which("fusermount3"):
        raise _usage_error("fusermount3 is not on PATH: install the fuse3 package")
    try:
        return str(importlib.import_module("sandboxmount.fuse").LIBFUSE_VERSION)
    except ImportError as error:
        raise _usage_error(
            f"cannot load FUSE ({error}): install the fuse3 package, then reinstall sandboxmount"
        ) from error


def ensure_vacant(mountpoint: Path) -> None:
    """Clear what a killed daemon left, and refuse to cover a live mount."""
    while mount := mount_table.at(mountpoint):
        if not client.clear_if_dead(mount):
            raise _usage_error(
                f"{mount.source} is already mounted on {mountpoint}: unmount it, or use another directory"
            )


def hidden_files_warning(mountpoint: Path) -> str | None:
    """Programs go on writing to a mountpoint while nothing is mounted there, and take those files to be delivered."""
    try:
        names = sorted(bare_mountpoint.names_in(mountpoint))
    except OSError as error:
        return f"cannot tell whether the mount hides files in {mountpoint}: {error.strerror}"
    if not names:
        return None
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return (
        f"the mount hides {counted(len(names), 'local file')} in {mountpoint} until it is unmounted: "
        f"{shlex.join(names[:_MOST_NAMED])}{more}"
    )


def _check_allow_other() -> None:
    if os.geteuid() == 0:
        return
    if not (os.access(_FUSE_CONF, os.R_OK) and re.search(rb"(?m)^\s*user_allow_other\b", _FUSE_CONF.read_bytes())):
        raise _usage_error(f"allow_other needs the line user_allow_other in {_FUSE_CONF}")


def _check_nothing_hidden(config: MountConfig) -> None:
    """A daemon that touches its own mount waits for itself, for ever."""
    ours = [directories.state(), directories.cache(), directories.runtime(), Path(tempfile.gettempdir())]
    if config.settings.local_names:
        ours.append(directories.local_stores())
    for needed in (*ours, *map(Path, sys.path), Path(__file__).parents[1]):
        if config.mountpoint in (needed, *needed.parents) or _contains(config.mountpoint, needed):
            raise _usage_error(
                f"a mount on {config.mountpoint} would hide {needed}, which it needs: use another directory"
            )
    if config.settings.local_names and _contains(directories.local_stores().resolve(), config.mountpoint):
        raise _usage_error(f"{config.mountpoint} is where local directories are stored: use another directory")
    source = Path(config.source.path)
    if config.source.provider == LOCAL and (
        config.mountpoint.is_relative_to(source) or _contains(config.mountpoint, source)
    ):
        raise _usage_error(f"{config.source} and {config.mountpoint} lie one inside the other: use another directory")


def _contains(directory: Path, path: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(directory)


def _check_directory(mountpoint: Path) -> None:
    try:
        mode = mountpoint.stat().st_mode
    except FileNotFoundError:
        raise _usage_error(f"the mountpoint {mountpoint} does not exist: make it with `mkdir -p`") from None
    except OSError as error:
        raise _usage_error(f"cannot mount on {mountpoint}: {error.strerror}") from error
    if not stat.S_ISDIR(mode):
        raise _usage_error(f"the mountpoint {mountpoint} is not a directory")
    if not (os.access(mountpoint, os.W_OK | os.X_OK) or os.geteuid() == 0 or bare_mountpoint.is_closed(mountpoint)):
        raise _usage_error(f"you may not write to the mountpoint {mountpoint}: use a directory that you own")


def _usage_error(message: str) -> Failure:
    return Failure(message, ExitCode.USAGE)
