"""What `mount` does beside mounting when our unit runs it.

None of it is in the unit, so it holds with a template that an earlier release wrote.
"""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from sandboxmount import daemon
from sandboxmount.cli import service, ssh_agent
from sandboxmount.cli.output import warn
from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import bare_mountpoint, mount_table

_TRY_AGAIN = os.EX_TEMPFAIL  # The unit is never restarted after the status for refused credentials.
_PAUSES = (0, 120, 300)  # Seconds after each refusal in a row. fail2ban bans at five in ten minutes.
_LOOK_SECONDS = 3


@contextlib.contextmanager
def supervised(mountpoint: str | None) -> Iterator[None]:
    """Close the bare mountpoint, and tell systemd the reason for any failure."""
    if not (mountpoint and _is_service() and os.environ["MOUNTPOINT"] == mountpoint):
        yield
        return
    path = mount_table.resolve(mountpoint)
    try:
        if os.path.isdir(path) and service.at(path):
            bare_mountpoint.close(path)
    except Failure as failure:
        _mark_next_line(logging.WARNING)
        warn(str(failure))
    try:
        yield
    except Failure as failure:
        daemon.Notifier().send(STATUS=failure)
        _note_failure(path, str(failure))
        _mark_next_line(logging.ERROR)
        raise


def forget_failures(mountpoint: Path) -> None:
    for file in (_refusals(mountpoint), service.last_failure(mountpoint)):
        with contextlib.suppress(OSError):
            file.unlink()


@contextlib.contextmanager
def retrying_refused_keys(config: daemon.MountConfig) -> Iterator[None]:
    """At login the service starts before the user has given their agent its key."""
    mountpoint, settings = config.mountpoint, dict(os.environ)
    if not (_is_service() and ssh_agent.is_used_by(config.source.provider)):
        yield
        return
    os.environ.pop(ssh_agent.VARIABLE, None)
    if agent := ssh_agent.choose(settings):
        os.environ[ssh_agent.VARIABLE] = agent
    tried = ssh_agent.keys(agent)
    try:
        yield
    except Failure as failure:
        if failure.code != ExitCode.CREDENTIALS:
            raise
        reason = str(failure)
        if not agent:
            reason += "; the service has no agent, which `systemctl --user import-environment SSH_AUTH_SOCK` gives it"
        pause = _PAUSES[min(_count_refusal(mountpoint), len(_PAUSES)) - 1]
        daemon.Notifier().send(STATUS=reason, EXTEND_TIMEOUT_USEC=(pause + 60) * 1_000_000)
        deadline = time.monotonic() + pause
        while time.monotonic() < deadline and ssh_agent.keys(ssh_agent.choose(settings)) in (tried, b""):
            time.sleep(_LOOK_SECONDS)
        raise Failure(reason, _TRY_AGAIN) from failure


def _is_service() -> bool:
    return daemon.Notifier().has_listener and "MOUNTPOINT" in os.environ


def _note_failure(mountpoint: Path, reason: str) -> None:
    with contextlib.suppress(OSError, Failure):
        directories.make_private(directories.runtime())
        service.last_failure(mountpoint).write_bytes(os.fsencode(reason))


def _count_refusal(mountpoint: Path) -> int:
    """The file has a byte for each, and goes with the runtime directory at logout."""
    directories.make_private(directories.runtime())
    with _refusals(mountpoint).open("ab") as file:
        file.write(b".")
        return file.tell()


def _refusals(mountpoint: Path) -> Path:
    return directories.runtime() / f"{directories.label(mountpoint)}.refusals"


def _mark_next_line(level: int) -> None:
    sys.stderr.write(daemon.journal_prefix(level))
