"""`sandboxmount unsent`: the journals, with or without a mount."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from sandboxmount.cli import env_file, options, values
from sandboxmount.cli.output import delivery_progress, require_delivered, say, say_json, size, table, warn
from sandboxmount.daemon import client, directories
from sandboxmount.daemon.errors import ExitCode, Failure
from sandboxmount.daemon.source import Source
from sandboxmount.daemon.text import counted

if TYPE_CHECKING:
    from sandboxmount import vfs

_NOT_WHOLE = {
    "append": "holds only the bytes that were appended",
    "patch": "holds only the changed ranges, with zeros between them",
}


class _Unsent(NamedTuple):
    source: Source
    origin: "vfs.Origin"
    records: "list[vfs.JournalRow]"

    def numbers(self, asked: tuple[int, ...]) -> list[int]:
        """All of them, if none were named."""
        known = [record.number for record in self.records]
        if unknown := set(asked).difference(known):
            raise Failure(f"{self.source} has no change {min(unknown)}: see `sandboxmount unsent list`", ExitCode.USAGE)
        return sorted(set(asked)) or known


def _read(text: str | None) -> list[_Unsent]:
    from sandboxmount import vfs
    from sandboxmount.daemon.connect import as_failure

    with as_failure():
        journals = [
            _Unsent(Source(origin.provider, origin.sandbox_id, origin.root), origin, records)
            for origin, records in vfs.list_unsent(directories.state())
            if records
        ]
    if text is None:
        return sorted(journals, key=lambda each: str(each.source))
    wanted = Source.parse(text)
    if not (wanted.looks_like_id or any(each.source.sandbox == wanted.sandbox for each in journals)):
        raise Failure("--source takes the sandbox's id, as `sandboxmount unsent list` shows it", ExitCode.USAGE)
    exact = [each for each in journals if each.source == wanted]
    return exact or [each for each in journals if wanted == Source(each.source.provider, each.source.sandbox)]


def _read_one(text: str | None) -> _Unsent:
    journals = _read(text)
    if not journals:
        raise Failure(f"nothing is unsent{f' for {text}' if text else ''}: see `sandboxmount unsent list`")
    if len(journals) > 1:
        sources = ", ".join(str(each.source) for each in journals)
        raise Failure(f"choose one of these with --source: {sources}", ExitCode.USAGE)
    return journals[0]


_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_source: _Decorator = click.option("--source", metavar="SOURCE", help="Which source, as `unsent list` shows it.")
_numbers: _Decorator = click.argument("numbers", metavar="[NUMBER]...", type=int, nargs=-1)


@click.group("unsent")
def command() -> None:
    """List, retry, export or discard changes that were not delivered."""


@command.command("list")
@_source
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with one object a change.")
def list_changes(source: str | None, as_json: bool) -> None:
    """Show every change that is waiting or parked."""
    from sandboxmount.daemon.export import describe

    journals = _read(source)
    if as_json:
        say_json([{"source": str(each.source), **describe(record)} for each in journals for record in each.records])
        return
    if not journals:
        others = ", ".join(str(each.source) for each in _read(None))
        say(f"Nothing is unsent for {source}, but there is for {others}." if others else "Nothing is unsent.")
    for index, each in enumerate(journals):
        if index:
            say()
        say(str(each.source))
        table(map(_row, map(describe, each.records)), ("NUMBER", "CHANGE", "PATH", "SIZE", "MADE (UTC)", "STATE"))


def _row(entry: dict[str, Any]) -> list[str]:
    return [
        str(entry["number"]),
        entry["change"],
        f"{entry['path']} -> {entry['to']}" if entry["to"] else entry["path"],
        size(entry["bytes"]) if entry["bytes"] else "",
        entry["made_at"][:16].replace("T", " "),
        f"parked: {entry['parked']}" if entry["parked"] else "waiting",
    ]


@command.command("retry", params=[options.ENV_FILE])
@_numbers
@_source
def retry(numbers: tuple[int, ...], source: str | None, **given: Any) -> None:
    """Send parked changes again: these, or all. Waiting changes go too."""
    env_file.load(given["env_file"])
    unsent = _read_one(source)
    chosen = unsent.numbers(numbers)
    if mount := client.journal_holder(unsent.source):
        with delivery_progress() as listen:
            client.ask(mount, "retry", listen, numbers=chosen)
    else:
        _retry_unmounted(unsent, chosen)
    left = [record for each in _read(None) if each.origin == unsent.origin for record in each.records]
    require_delivered(sum(record.number in chosen for record in left))
    say(f"Delivered {counted(len(chosen), 'change')}.")


def _retry_unmounted(unsent: _Unsent, numbers: list[int]) -> None:
    import trio

    from sandboxmount.daemon import logs, replay
    from sandboxmount.daemon.connect import as_failure

    logs.to_stderr(logging.WARNING)
    try:
        with as_failure():
            trio.run(replay.retry, unsent.origin, numbers)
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
    from sandboxmount.daemon.export import export

    unsent = _read_one(source)
    directory = Path(os.path.expanduser(destination))
    manifest = export(unsent.records, set(unsent.numbers(numbers)), directory)
    for entry in manifest:
        if entry.get("file", "") is None:
            warn(f"the journal no longer has the bytes of change {entry['number']}, to {entry['path']}")
        elif entry["change"] in _NOT_WHOLE:
            warn(f"{directory / entry['file']} {_NOT_WHOLE[entry['change']]}")
    files = sum(bool(entry.get("file")) for entry in manifest)
    say(f"Saved {counted(files, 'file')} in {directory}; changes.json there lists {counted(len(manifest), 'change')}.")


@command.command("discard")
@_numbers
@_source
@click.option("--all", "everything", is_flag=True, help="Discard every change of one source.")
def discard(numbers: tuple[int, ...], source: str | None, everything: bool) -> None:
    """Throw changes away for good."""
    if bool(numbers) == everything:
        raise click.UsageError("give either the changes' numbers or --all")

    from sandboxmount import vfs
    from sandboxmount.daemon.connect import as_failure

    unsent = _read_one(source)
    chosen = unsent.numbers(numbers)
    if mount := client.journal_holder(unsent.source):
        if {record.number for record in unsent.records if not record.parked}.intersection(chosen):
            raise Failure(f"{mount.path} is still delivering some of these: first run `sandboxmount unmount --keep`")
        client.ask(mount, "discard", numbers=chosen)
    else:
        with as_failure(), vfs.Journal.open(directories.state(), unsent.origin) as journal:
            journal.discard(chosen)
    say(f"Discarded {counted(len(chosen), 'change')}.")
