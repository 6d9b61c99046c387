"""`sandboxmount status`"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import click

from sandboxmount.cli import service, unmounted, values
from sandboxmount.cli.output import say, say_json, size, table
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted
from sandboxmount.control import client, deleted, mount_table
from sandboxmount.control.protocol import Message

_HEADINGS = ("MOUNTPOINT", "SOURCE", "STATE", "UNSENT", "NOTES")
_FRESHNESS = {
    "live": "live: the sandbox's changes show as they happen",
    "ttl": "on expiry: the sandbox's changes show within --ttl",
    "asleep": "asleep: unused, so making no calls",
    "offline": "offline: the sandbox's changes show once it answers again",
}
_EVENTS = {
    "on": "",
    "off": "; no inotify events, because of --no-events",
    "read-only": "; inotify events cannot be raised on a read-only mount",
    "failed": "; inotify events could not be raised: see the log",
}


@click.command("status")
@click.argument("mountpoint", type=values.MOUNTED, required=False)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with one object a mount.")
def command(mountpoint: str | None, as_json: bool) -> int:
    """Show the state of one mount, or of all of yours."""
    if mountpoint is not None:
        path = mount_table.resolve(mountpoint)
        if not mount_table.at(path) and (source := deleted.every().get(path)):
            advice = unmounted.advice_for_deleted(source)
            raise Failure(f"the sandbox that was mounted on {path} has been deleted: {advice}", ExitCode.GONE)
        if not mount_table.at(path) and (unit := service.at(path)):
            raise Failure(f"{path} is enabled, but not mounted: {unit.state().advice}", ExitCode.USAGE)
    mounts = mount_table.of_this_user() if mountpoint is None else [mount_table.locate(mountpoint)[0]]
    with ThreadPoolExecutor() as pool:  # One that does not answer must not delay the rest.
        reports = list(pool.map(client.status_of, mounts))
    if as_json:
        say_json(reports)
    else:
        _show(reports, list(unmounted.find(reports)) if mountpoint is None else [])
    return ExitCode.FAILED if any(report["error"] for report in reports) else 0


def _show(reports: list[Message], others: list[unmounted.Unmounted]) -> None:
    """A single mount is shown in full."""
    if len(reports) == 1:
        table(_rows(reports[0]))
    elif not reports:
        say("No sandbox is mounted.")
    lines = [*map(_line, reports if len(reports) > 1 else ())]
    lines += ((each.mountpoint or "-", each.source, each.state, f"{each.unsent:,}", "") for each in others)
    if lines:
        if len(reports) <= 1:
            say()
        table(lines, _HEADINGS)
    for each in others:
        say(f"{each.mountpoint or each.source}: {each.advice}.")


def _line(report: Message) -> tuple[str, ...]:
    if report["error"]:
        return report["mountpoint"], report["source"], "error", "?", report["error"]
    notes = {
        report["link_reason"]: report["link_reason"],
        f"{report['parked']:,} parked": report["parked"],
        counted(len(report["conflicts"] + report["replaced"]), "conflict"): report["conflicts"] + report["replaced"],
        "queue full": report["queue_full"],
        "history not kept": report["history_error"],
        "read-only": report["read_only"],
    }
    state = "asleep" if report["freshness"] == "asleep" and report["link"] == "up" else report["link"]
    said = ", ".join(note for note, applies in notes.items() if applies)
    return report["mountpoint"], report["source"], state, f"{report['unsent_changes']:,}", said


def _rows(report: Message) -> Iterator[tuple[str, str]]:
    yield "Mountpoint", report["mountpoint"]
    yield "Source", report["source"]
    if report["error"]:
        yield "Error", report["error"]
        return
    yield "Link", ": ".join(filter(None, (report["link"], report["link_reason"])))
    if report["down_since"]:
        since = datetime.fromisoformat(report["down_since"]).astimezone().strftime("since %Y-%m-%d %H:%M:%S %Z")
        yield ("Offline", f"{since}: files are shown as last seen") if report["offline"] else ("Down", since)
    yield "Remote", report["remote"]
    for limit in report["limits"]:
        yield "Limit", limit
    yield "Freshness", _FRESHNESS[report["freshness"]]
    yield "Watchers", f"{report['watchers']}{_EVENTS[report['events']]}"
    yield "Writes", "read-only" if report["read_only"] else "write-back" if report["write_back"] else "waited for"
    for advice in report["advice"]:
        yield "Advice", advice
    yield "Unsent", f"{counted(report['unsent_changes'], 'change')}, {size(report['unsent_bytes'])}"
    if report["queue_full"]:
        yield "Queue", "full: new changes wait for the sandbox, or fail until you remove files that you wrote"
    if report["parked"]:
        yield "Parked", f"{counted(report['parked'], 'change')}: see `sandboxmount unsent list`"
    for path in report["conflicts"]:
        yield "Conflict", path
    for path in report["replaced"]:
        yield "Replaced", path
    if report["conflicts"] or report["replaced"]:
        yield "Advice", "merge each copy into its file with `sandboxmount resolve PATH`"
    for path in report["tracked"]:
        yield "Tracked", path
    if report["history_error"]:
        yield "History", report["history_error"]
    for path in report["hidden_from_git"]:
        yield "Hidden", f"git does not obey all of {path}: see `sandboxmount trust`"
    yield "Cache", f"{size(report['cache_bytes'])} of {size(report['cache_limit'])}"
    if report["local_store"]:
        yield "Local", f"{', '.join(report['local_names'])} in {report['local_store']}"
    for local, port in report["forwards"]:
        yield "Forwarded", f"localhost:{local} to port {port}"
    if report["deletes_at"]:
        yield "Deleted at", report["deletes_at"]
    if report["log"]:
        yield "Log", report["log"]
