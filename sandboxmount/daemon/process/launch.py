"""Turns this process, or a child of it, into a mount's daemon."""

import contextlib
import gc
import logging
import os
import resource
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.daemon.failures import as_failure
from sandboxmount.daemon.process import logs

log = logging.getLogger(__name__)

_OPEN_FILES = 65_536

Main = Callable[[Callable[[], None], Path | None], Awaitable[None]]
"""The daemon's work. It is given a function to call once it is ready, and the path of its log file if it has one."""


def in_foreground(main: Main, *, verbose: bool) -> None:
    logs.log_to_stderr(logging.DEBUG if verbose else logging.INFO)
    _run(main, _freeze_heap, None)


def in_background(main: Main, mountpoint: Path, *, verbose: bool) -> int:
    """Return an exit status once the mount answers, or has failed. The child returns when the mount has ended.

    Until it is ready the child keeps the terminal, so it reports its own failure and receives Ctrl-C.
    A fork loses threads, so call this before any thread starts.
    """
    from_child, to_parent = os.pipe()
    if child := os.fork():
        os.close(to_parent)
        return _wait_until_ready(child, from_child)
    # A caller that reads a pipe of ours until it closes would otherwise wait for the unmount.
    os.closerange(3, to_parent)
    os.closerange(to_parent + 1, os.sysconf("SC_OPEN_MAX"))
    logs.log_to_stderr(logging.DEBUG if verbose else logging.WARNING)
    log_file = logs.log_to_file(mountpoint, logging.DEBUG if verbose else logging.INFO)
    detached = False

    def detach() -> None:
        nonlocal detached
        _freeze_heap()
        os.setsid()
        with open(os.devnull, "r+b") as nothing:
            for stream in range(3):
                os.dup2(nothing.fileno(), stream)
        detached = True
        os.write(to_parent, b"!")  # If the command was killed meanwhile, this fails and so ends the mount.
        os.close(to_parent)

    try:
        _run(main, detach, log_file)
    except Exception as error:
        if detached:
            log.error("%s", error, exc_info=not isinstance(error, Failure))
        raise
    if not detached:
        raise Failure("interrupted before the mount was ready")
    return 0


def _wait_until_ready(child: int, from_child: int) -> int:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os.kill(child, signal.SIGTERM))
    if os.read(from_child, 1):
        return 0
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        raise Failure(f"the daemon was killed by signal {-status} before the mount was ready")
    return status or ExitCode.FAILED


def _run(main: Main, on_ready: Callable[[], None], log_file: Path | None) -> None:
    os.chdir("/")  # The working directory may be the mountpoint, or keep another filesystem busy.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    gc.disable()  # Until it is ready. Collecting would slow the import of an SDK by a sixth, and free little.
    with as_failure():
        trio.run(main, on_ready, log_file)


def _freeze_heap() -> None:
    """The SDKs load many objects that are never freed. Without this, every full collection walks them."""
    gc.freeze()
    gc.set_threshold(700)  # The default, which the command has raised. Large buffers wait in cycles for a collection.
    gc.enable()
