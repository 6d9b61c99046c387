"""The checks behind `sandboxmount doctor`."""

import contextlib
import importlib.metadata
import platform
import secrets
import shutil
import statistics
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal

import trio

from sandboxmount import daemon, kit, vfs
from sandboxmount.cli import accounts, mount_arguments, provider_checks
from sandboxmount.cli.config_file import ConfigFile
from sandboxmount.cli.output import size
from sandboxmount.common import directories
from sandboxmount.common.errors import Failure
from sandboxmount.common.text import counted
from sandboxmount.daemon import Source
from sandboxmount.kit.providers.catalog import CATALOG

Verdict = Literal["ok", "note", "FAIL"]
Report = Callable[[Verdict, str, str], None]

_TIMEOUT_SECONDS = 20
_WATCH_SECONDS = 5
_SLOW_SECONDS = 0.3
_PACKAGES = ("sandboxmount", *(name for info in CATALOG.values() for name in info.packages), "pyfuse3", "trio")


async def run_all(source: Source | None, report: Report) -> None:
    _check_machine(report)
    if source is None:
        await _check_accounts(report)
        return
    with _reporting_failure(report, "sandbox"):
        async with daemon.open_sandbox(source, _TIMEOUT_SECONDS) as sandbox:
            report("ok", "credentials", f"{source.provider} knows this sandbox")
            await daemon.ensure_running(sandbox, start=False, timeout=_TIMEOUT_SECONDS)
            warning = daemon.deletion_warning(sandbox)
            report("note" if warning else "ok", "sandbox", warning or "running")
            with _reporting_failure(report, "round trip"):
                await _check_round_trip(sandbox, report)
            with _reporting_failure(report, "tools"):
                await _check_tools(sandbox, source, report)
            with _reporting_failure(report, "scratch"):
                await _check_provider(sandbox, report)


@contextlib.contextmanager
def _reporting_failure(report: Report, subject: str, prefix: str = "") -> Iterator[None]:
    try:
        with daemon.as_failure():
            yield
    except Failure as failure:
        report("FAIL", subject, f"{prefix}{failure}")


def _check_machine(report: Report) -> None:
    installed = (each for name in _PACKAGES for each in islice(importlib.metadata.distributions(name=name), 1))
    versions = ", ".join(f"{each.name} {each.version}" for each in installed)
    report("ok", "versions", f"{versions}, Python {platform.python_version()}, Linux {platform.release()}")
    with _reporting_failure(report, "FUSE"):
        libfuse = daemon.check_fuse()
        report("ok", "FUSE", f"/dev/fuse and fusermount3 are there; libfuse {libfuse} passes on locks and interrupts")
    with _reporting_failure(report, "directories"):
        directories.make_private(directories.runtime())
        state, cache = (
            shutil.disk_usage(directories.make_private(each)).free
            for each in (directories.state(), directories.cache())
        )
        room = f"{size(state)} free for unsent changes, {size(cache)} for the cache"
        if min(state, cache) < vfs.Settings().cache_size:
            report("note", "directories", f"{room}: free some space, or lower --cache-size")
        else:
            report("ok", "directories", room)
    with _reporting_failure(report, "config"):
        (file := ConfigFile()).check(mount_arguments.commands())
        if file.path.exists():
            report("ok", "config", f"{file.path} has {counted(len(file.names()), 'named source')}")
    with _reporting_failure(report, "journal"):
        journals, errors = vfs.list_unsent(directories.state())
        for error in errors.values():
            report("FAIL", "journal", str(error))
        if left := sum(len(journal.numbers) for journal in journals):
            report("note", "journal", f"{counted(left, 'unsent change')}: see `sandboxmount unsent list`")


async def _check_accounts(report: Report) -> None:
    for account in await accounts.list_accounts():
        if account.failure:
            report("FAIL" if account.is_cloud and account.is_set_up else "note", account.provider, str(account.failure))
        else:
            works = "the credentials work" if account.is_cloud else "it answers"
            report("ok", account.provider, f"{works}; sandboxes: {len(account.sandboxes)}")


async def _check_round_trip(sandbox: kit.Sandbox, report: Report) -> None:
    times = []
    for _ in range(5):
        started = trio.current_time()
        await sandbox.filesystem.stat("/")
        times.append(trio.current_time() - started)
    text = f"{(typical := statistics.median(times)) * 1000:.0f} ms for one file call"
    if typical > _SLOW_SECONDS:
        report("note", "round trip", f"{text}: use a nearer region, or mount with --write-back")
    else:
        report("ok", "round trip", text)


async def _check_tools(sandbox: kit.Sandbox, source: Source, report: Report) -> None:
    status = await daemon.probe(sandbox, source, vfs.Settings())
    if status.remote == "batched":
        report("ok", "tools", "python3 works, so a mount uses the batched remote")
    else:
        report("note", "tools", "a mount uses the slower direct remote: install python3 (3.8 or later) in the image")
    for limit in status.limits:
        report("note", "limit", limit)


async def _check_provider(sandbox: kit.Sandbox, report: Report) -> None:
    scratch = f"/tmp/sandboxmount-doctor-{secrets.token_hex(6)}"
    await sandbox.filesystem.make_directory(scratch)
    try:
        with _reporting_failure(report, "watch", "changes will show only after --ttl: "):
            try:
                await _check_watch(sandbox, scratch, report)
            except kit.SandboxError as error:
                if error.kind is not kit.ErrorKind.UNSUPPORTED:
                    raise
                report("note", "watch", f"changes will show only after --ttl: {error.message}")
        has_shell = (await sandbox.run(["sh", "-c", ":"])).exit_code == 0
        if not has_shell:
            report("note", "provider", "the image has no sh, so `exec` will not work, and commands are not tried")
        for index, check in enumerate(provider_checks.OF_FILES + provider_checks.OF_COMMANDS * has_shell):
            with _reporting_failure(report, "provider", f"{check.claim}: "):
                await sandbox.filesystem.make_directory(directory := f"{scratch}/{index}")
                if await check.holds(sandbox, directory):
                    report("ok", "provider", check.claim)
                else:
                    report("FAIL", "provider", f"it is not true here that {check.claim}: please report this")
    finally:
        with trio.CancelScope(shield=True):
            await sandbox.filesystem.remove(scratch, recursive=True)


async def _check_watch(sandbox: kit.Sandbox, scratch: str, report: Report) -> None:
    written: dict[str, float] = {}
    async with sandbox.watch(scratch) as watch:
        # Not every provider says when a watch is ready, so the first files may go unseen.
        for attempt in range(_WATCH_SECONDS * 2):
            written[path := f"{scratch}/watched-{attempt}"] = trio.current_time()
            await sandbox.filesystem.write_file(path, b"x")
            with trio.move_on_after(0.5):
                async for events in watch:
                    for event in (event for event in events if event.path in written):
                        delay = trio.current_time() - written[event.path]
                        report("ok", "watch", f"a new file was written and reported in {delay * 1000:.0f} ms")
                        return
    report("FAIL", "watch", "no event came, so changes may take 30 s to show: use `sandboxmount refresh`")
