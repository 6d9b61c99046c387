"""Where our files live. Every one of these directories is closed to other users."""

import contextlib
import errno
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from sandboxmount.common.errors import ExitCode, Failure

_APPLICATION = "sandboxmount"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def state() -> Path:
    return platformdirs.user_state_path(_APPLICATION)


def cache() -> Path:
    return platformdirs.user_cache_path(_APPLICATION)


def config() -> Path:
    return platformdirs.user_config_path(_APPLICATION)


def local_stores() -> Path:
    return platformdirs.user_data_path(_APPLICATION) / "local"


def local_store(provider: str, sandbox_id: str, root: bytes) -> Path:
    """Where `--local` keeps the directories of one source."""
    return local_stores() / _name_of_source(provider, sandbox_id, root)


def local_stores_of(sandbox_id: str) -> list[Path]:
    return list(local_stores().glob(f"{_readable(sandbox_id)}-*"))


def histories() -> Path:
    return state() / "history"


def history(provider: str, sandbox_id: str, root: bytes) -> Path:
    return histories() / _name_of_source(provider, sandbox_id, root)


def git_approvals(provider: str, sandbox_id: str, root: bytes) -> Path:
    return state() / "trust" / _name_of_source(provider, sandbox_id, root)


def git_stand_ins(mountpoint: Path) -> Path:
    return state() / "git" / label(mountpoint)


def _name_of_source(provider: str, sandbox_id: str, root: bytes) -> str:
    """It must be the same in every release."""
    digest = hashlib.sha256(b"\0".join([os.fsencode(provider), os.fsencode(sandbox_id), root])).hexdigest()[:16]
    parts = (sandbox_id, os.fsdecode(os.path.basename(root)))
    return "-".join([*filter(None, map(_readable, parts)), digest])


def runtime() -> Path:
    with warnings.catch_warnings(action="ignore"):  # Outside a login session it warns of its fallback.
        return platformdirs.user_runtime_path(_APPLICATION)


def runtime_candidates() -> list[Path]:
    """Where a daemon's runtime directory may be. One started by fstab, cron or sudo has no XDG_RUNTIME_DIR."""
    uid = os.getuid()
    fallbacks = (f"/run/user/{uid}", f"{tempfile.gettempdir()}/runtime-{uid}", f"/tmp/runtime-{uid}")
    return list(dict.fromkeys([runtime(), *(Path(each, _APPLICATION) for each in fallbacks)]))


def label(mountpoint: Path) -> str:
    """A short name that stands for a mountpoint, and needs no quoting in a file name or a unit name."""
    return f"{_readable(mountpoint.name)}-{hashlib.sha256(os.fsencode(mountpoint)).hexdigest()[:8]}"


def _readable(name: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "_", name)[:40]


def make_private(directory: Path) -> Path:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (stat := directory.stat()).st_uid != os.geteuid():
            raise Failure(f"{directory} belongs to another user: check HOME and the XDG variables", ExitCode.USAGE)
        if stat.st_mode & 0o777 != 0o700:  # Even a change to the same mode fails on a read-only disk.
            directory.chmod(0o700)
    except OSError as error:
        message = f"cannot make {directory}: {error.strerror}; check HOME and the XDG variables"
        raise Failure(message, ExitCode.USAGE) from error
    return directory


def lasting_cache() -> Path:
    """It may be missing if its disk is full or read-only, since a mount can do without it."""
    try:
        return make_private(cache())
    except Failure as failure:
        if getattr(failure.__cause__, "errno", None) not in _NO_ROOM or os.path.exists(cache()):
            raise
    return cache()


def remove_abandoned_caches() -> None:
    """A temporary cache that is not locked was left by a killed daemon."""
    with contextlib.suppress(OSError), _locked(cache(), fcntl.LOCK_EX):
        for directory in cache().glob("mount-*"):
            with contextlib.suppress(OSError), _locked(directory, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(directory)


@contextlib.contextmanager
def temporary_cache() -> Iterator[Path]:
    """A locked, empty directory for the block."""
    parent = make_private(cache())
    with contextlib.ExitStack() as stack:
        with _locked(parent, fcntl.LOCK_EX):
            directory = Path(tempfile.mkdtemp(prefix="mount-", dir=parent))
            stack.enter_context(_locked(directory, fcntl.LOCK_EX))
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        yield directory


@contextlib.contextmanager
def _locked(directory: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)
