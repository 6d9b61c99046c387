"""The checks behind `sandboxmount doctor`."""

import contextlib
import importlib.metadata
import platform
import secrets
import shutil
import statistics
from collections.abc import Callable, Iterator
from typing import Literal

import trio

from sandboxmount import kit, vfs
from sandboxmount.cli import assumptions
from sandboxmount.cli.output import size
from sandboxmount.daemon import accounts, connect, directories, preflight
from sandboxmount.daemon.errors import Failure
from sandboxmount.daemon.source import Source
from sandboxmount.daemon.text import counted

Verdict = Literal["ok", "note", "FAIL"]
Report = Callable[[Verdict, str, str], None]

_TIMEOUT_SECONDS = 20
_WATCH_SECONDS = 5
_FAR_SECONDS = 0.3
_PACKAGES = ("sandboxmount", "daytona", "modal", "pyfuse3", "trio")


async def examine(source: Source | None, report: Report) -> None:
    _examine_machine(report)
    if source is None:
        await _examine_accounts(report)
        return
    with _failing(report, "sandbox"):
        async with connect.open_sandbox(source, _TIMEOUT_SECONDS) as sandbox:
            report("ok", "credentials", f"{source.provider} knows this sandbox")
            await connect.ensure_running(sandbox, start=False, timeout=_TIMEOUT_SECONDS)
            warning = connect.deletion_warning(sandbox)
            report("note" if warning else "ok", "sandbox", warning or "running")
            with _failing(report, "round trip"):
                await _time(sandbox, report)
            with _failing(report, "tools"):
                await _examine_tools(sandbox, source, report)
            with _failing(report, "scratch"):
                await _try_things(sandbox, report)


@contextlib.contextmanager
def _failing(report: Report, subject: str, prefix: str = "") -> Iterator[None]:
    try:
        with connect.as_failure():
            yield
    except Failure as failure:
        report("FAIL", subject, f"{prefix}{failure}")


def _examine_machine(report: Report) -> None:
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES)
    report("ok", "versions", f"{versions}, Python {platform.python_version()}, Linux {platform.release()}")
    with _failing(report, "FUSE"):
        preflight.check_fuse()
        report("ok", "FUSE", "/dev/fuse and fusermount3 are there")
    with _failing(report, "directories"):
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
    with _failing(report, "journal"):
        journals, errors = vfs.list_unsent(directories.state())
        for error in errors.values():
            report("FAIL", "journal", str(error))
        if left := sum(len(journal.numbers) for journal in journals):
            report("note", "journal", f"{counted(left, 'unsent change')}: see `sandboxmount unsent list`")


async def _examine_accounts(report: Report) -> None:
    for account in await accounts.survey():
        if account.failure:
            report("FAIL" if account.has_credentials else "note", account.provider, str(account.failure))
        else:
            report("ok", account.provider, f"the credentials work; sandboxes: {len(account.sandboxes)}")


async def _time(sandbox: kit.Sandbox, report: Report) -> None:
    times = []
    for _ in range(5):
        started = trio.current_time()
        await sandbox.filesystem.stat("/")
        times.append(trio.current_time() - started)
    text = f"{(typical := statistics.median(times)) * 1000:.0f} ms for one file call"
    if typical > _FAR_SECONDS:
        report("note", "round trip", f"{text}: use a nearer region, or mount with --write-back")
    else:
        report("ok", "round trip", text)


async def _examine_tools(sandbox: kit.Sandbox, source: Source, report: Report) -> None:
    async with connect.open_filesystem(sandbox, source.path, vfs.Settings(read_only=True), None) as fs:
        status = fs.status()
    if status.remote == "batched":
        report("ok", "tools", "python3 works, so a mount uses the batched remote")
    else:
        report("note", "tools", "a mount uses the slower direct remote: install python3 (3.8 or later) in the image")
    for limit in status.limits:
        report("note", "limit", limit)


async def _try_things(sandbox: kit.Sandbox, report: Report) -> None:
    scratch = f"/tmp/sandboxmount-doctor-{secrets.token_hex(6)}"
    await sandbox.filesystem.make_directory(scratch)
    try:
        with _failing(report, "watch", "changes will show only after --ttl: "):
            await _try_watch(sandbox, scratch, report)
        has_shell = (await sandbox.run(["sh", "-c", ":"])).exit_code == 0
        if not has_shell:
            report("note", "provider", "the image has no sh, so `exec` will not work, and commands are not tried")
        for index, trial in enumerate(assumptions.OF_FILES + assumptions.OF_COMMANDS * has_shell):
            with _failing(report, "provider", f"{trial.claim}: "):
                await sandbox.filesystem.make_directory(directory := f"{scratch}/{index}")
                if await trial.holds(sandbox, directory):
                    report("ok", "provider", trial.claim)
                else:
                    report("FAIL", "provider", f"it is not true here that {trial.claim}: please report this")
    finally:
        with trio.CancelScope(shield=True):
            await sandbox.filesystem.remove(scratch, recursive=True)


async def _try_watch(sandbox: kit.Sandbox, scratch: str, report: Report) -> None:
    written: dict[str, float] = {}
    async with sandbox.watch(scratch) as watch:
        # Modal does not say when a watch is ready, so the first files may go unseen.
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
