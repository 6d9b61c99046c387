"""`sandboxmount unsent`: the journals, with or without a mount."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from sandboxmount.cli import env_file, options, values
from sandboxmount.cli.output import delivery_progress, require_delivered, say, say_error, say_json, size, table, warn
from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted
from sandboxmount.control import client

if TYPE_CHECKING:
    from sandboxmount import daemon, vfs

_HEADINGS = ("NUMBER", "CHANGE", "PATH", "SIZE", "MADE (UTC)", "STATE")
_NOT_WHOLE = {
    "append": "holds only the bytes that were appended",
    "patch": "holds only the changed ranges, with zeros between them",
}


class _Unsent(NamedTuple):
    source: "daemon.Source"
    journal: "vfs.JournalContents"

    def choose(self, asked: tuple[int, ...]) -> list[int]:
        """The numbers that the user named, or all if none were named."""
        if unknown := set(asked).difference(self.journal.numbers):
            raise Failure(f"{self.source} has no change {min(unknown)}: see `sandboxmount unsent list`", ExitCode.USAGE)
        return sorted(set(asked)) or self.journal.numbers

    def numbers_now(self) -> set[int]:
        """Read the journal again, since a mount may have delivered or discarded changes meanwhile."""
        found, _ = _read(str(self.source), is_by_id=True)
        return {number for each in found if each.source == self.source for number in each.journal.numbers}


def _read(text: str | None, *, is_by_id: bool = False) -> tuple[list[_Unsent], list[str]]:
    """The journals that `--source` selects, and a message for each journal that cannot be read."""
    from sandboxmount import vfs
    from sandboxmount.daemon import Source

    journals, errors = vfs.list_unsent(directories.state())
    found = [_Unsent(Source.of_journal(j.origin), j) for j in journals]
    problems = [str(error) for error in errors.values()]
    if text is None:
        return sorted(found, key=lambda each: str(each.source)), problems
    wanted = Source.parse(text)
    origin = vfs.Origin(wanted.provider, wanted.sandbox, wanted.path)
    if error := errors.get(origin.directory_in(directories.state())):
        raise Failure(str(error), ExitCode.USAGE)
    if not (is_by_id or wanted.looks_like_id or any(each.source.sandbox == wanted.sandbox for each in found)):
        raise Failure("--source takes the sandbox's id, as `sandboxmount unsent list` shows it", ExitCode.USAGE)
    exact = [each for each in found if each.source == wanted]
    return exact or [each for each in found if wanted == Source(each.source.provider, each.source.sandbox)], problems


def _read_one(text: str | None, *, is_destructive: bool = False) -> _Unsent:
    found, problems = _read(text)
    if problems and not found:
        raise Failure("; ".join(problems), ExitCode.USAGE)
    for problem in problems:
        warn(problem)
    if not found:
        raise Failure(f"nothing is unsent{f' for {text}' if text else ''}: see `sandboxmount unsent list`")
    # With no --source, the user may have meant the journal that cannot be read.
    if len(found) > 1 or (is_destructive and problems and text is None):
        sources = ", ".join(str(each.source) for each in found)
        raise Failure(f"choose one of these with --source: {sources}", ExitCode.USAGE)
    return found[0]


_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_source: _Decorator = click.option("--source", metavar="SOURCE", help="Which source, as `unsent list` shows it.")
_numbers: _Decorator = click.argument("numbers", metavar="[NUMBER]...", type=int, nargs=-1)


@click.group("unsent")
def command() -> None:
    """List, retry, export or discard changes that were not delivered."""


@command.command("list")
@_source
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with one object a change.")
def list_changes(source: str | None, as_json: bool) -> int:
    """Show every change that is waiting or parked."""
    from sandboxmount.vfs import describe_changes

    found, problems = _read(source)
    if as_json:
        say_json([{"source": str(each.source), **entry} for each in found for entry in describe_changes(each.journal)])
    elif found:
        for index, each in enumerate(found):
            if index:
                say()
            say(str(each.source))
            table(map(_row, describe_changes(each.journal)), _HEADINGS)
    elif not problems:
        others = ", ".join(str(each.source) for each in _read(None)[0])
        say(f"Nothing is unsent for {source}, but there is for {others}." if others else "Nothing is unsent.")
    for problem in problems:
        say_error(problem)
    return ExitCode.USAGE if problems and not (source and found) else 0


def _row(entry: dict[str, Any]) -> list[str]:
    return [
        str(entry["number"]),
        entry["change"],
        f"{entry['path']} -> {entry['to']}" if entry["to"] else entry["path"] or "",
        size(entry["bytes"]) if entry["bytes"] else "",
        (entry["made_at"] or "")[:16].replace("T", " "),
        f"parked: {entry['parked']}" if entry["parked"] else "waiting",
    ]


@command.command("retry", params=[options.ENV_FILE])
@_numbers
@_source
def retry(numbers: tuple[int, ...], source: str | None, **given: Any) -> None:
    """Send parked changes again: these, or all. Waiting changes go too."""
    env_file.load(given["env_file"])
    unsent = _read_one(source)
    chosen = unsent.choose(numbers)
    readable = sorted(set(chosen).difference(row.number for row in unsent.journal.damaged))
    if mount := client.journal_holder(str(unsent.source)):
        with delivery_progress() as listen:
            client.ask(mount, "retry", listen, numbers=readable)
    else:
        _retry_unmounted(unsent, readable)
    require_delivered(len(unsent.numbers_now().intersection(chosen)))
    say(f"Delivered {counted(len(chosen), 'change')}.")


def _retry_unmounted(unsent: _Unsent, numbers: list[int]) -> None:
    import trio

    from sandboxmount import daemon

    daemon.log_to_stderr(logging.WARNING)
    try:
        with daemon.as_failure():
            trio.run(daemon.retry_unmounted, unsent.journal.origin, numbers)
    except Failure as failure:
        if failure.code == ExitCode.GONE:
            message = f"the sandbox {unsent.source.sandbox} is gone: save the changes with `sandboxmount unsent export`"
            raise Failure(message, failure.code) from failure
        if failure.code in (ExitCode.UNREACHABLE, ExitCode.STOPPED, ExitCode.CREDENTIALS):
            raise Failure(f"{failure}; the changes now wait for the next mount", failure.code) from failure
        raise


@command.command("export")
@click.argument("destination", type=values.DIRECTORY)
@_numbers
@_source
def export(destination: str, numbers: tuple[int, ...], source: str | None) -> None:
    """Save changes in the new directory DESTINATION: these, or all. They stay in the journal."""
    from sandboxmount import daemon, vfs

    unsent = _read_one(source)
    directory = Path(os.path.expanduser(destination))
    with daemon.as_failure():
        manifest = vfs.export_changes(unsent.journal, unsent.choose(numbers), directory)
    still_unsent, damaged = unsent.numbers_now(), 0
    for entry in manifest:
        if entry.get("damaged") and entry["number"] in still_unsent:
            damaged += 1
            warn(_damage_report(entry, directory))
        elif entry.get("damaged"):
            warn(f"change {entry['number']}, to {entry['path']}, left the journal during the export")
        elif entry["change"] in _NOT_WHOLE:
            warn(f"{directory / entry['file']} {_NOT_WHOLE[entry['change']]}")
    files = sum(bool(entry.get("file")) for entry in manifest)
    say(f"Saved {counted(files, 'file')} in {directory}; changes.json there lists {counted(len(manifest), 'change')}.")
    if damaged:
        raise Failure(f"everything was saved except {counted(damaged, 'damaged change')}")


def _damage_report(entry: dict[str, Any], directory: Path) -> str:
    subject = f"change {entry['number']}" + (f", to {entry['path']}," if entry["path"] else "")
    if entry["file"]:
        return f"{subject} is damaged: what is left of its bytes is in {directory / entry['file']}"
    if candidates := ", ".join(str(directory / name) for name in entry["candidates"]):
        return f"{subject} is damaged: its bytes may be in {candidates}"
    return f"{subject} is damaged, and the journal has no bytes for it"


@command.command("discard")
@_numbers
@_source
@click.option("--all", "everything", is_flag=True, help="Discard every change of one source.")
def discard(numbers: tuple[int, ...], source: str | None, everything: bool) -> None:
    """Throw changes away for good."""
    if bool(numbers) == everything:
        raise click.UsageError("give either the changes' numbers or --all")

    from sandboxmount import daemon, vfs

    unsent = _read_one(source, is_destructive=True)
    chosen = unsent.choose(numbers)
    if mount := client.journal_holder(str(unsent.source)):
        advice = "first run `sandboxmount unmount --keep`"
        if {row.number for row in unsent.journal.rows if not row.parked}.intersection(chosen):
            raise Failure(f"{mount.path} is still delivering some of these: {advice}")
        client.ask(mount, "discard", numbers=chosen)
        if kept := unsent.numbers_now().intersection(chosen):
            raise Failure(f"{mount.path} could not discard change {min(kept)}: {advice}")
    else:
        with daemon.as_failure(), vfs.Journal.open(directories.state(), unsent.journal.origin) as journal:
            vfs.discard_unmounted(journal, chosen)
    say(f"Discarded {counted(len(chosen), 'change')}.")
