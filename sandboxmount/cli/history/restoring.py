"""`sandboxmount restore` and `resolve`"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sandboxmount.cli import values
from sandboxmount.cli.history.place import WHEN, Place, confirm
from sandboxmount.cli.output import say, table
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted
from sandboxmount.control import client
from sandboxmount.history.records import ABSENT, DIRECTORY, FILE, Version

if TYPE_CHECKING:
    from sandboxmount.history.merge import Copy
    from sandboxmount.history.restore import Restore, Step


@click.command("restore")
@click.argument("path", type=values.FILE)
@click.option("--at", metavar="WHEN", help=f"{WHEN} [default: the last version or checkpoint that differs]")
@click.option("--mine", is_flag=True, help="Your last save of each file.")
@click.option("--to", "destination", metavar="DEST", type=values.FILE, help="Write a copy there, and change nothing.")
@click.option("--yes", is_flag=True, help="Do not ask before changing a directory.")
def restore(path: str, at: str | None, mine: bool, destination: str | None, yes: bool) -> None:
    """Put a file or a directory back as it was. What that replaces is kept."""
    from sandboxmount.history.restore import Restore

    if at and mine:
        raise click.UsageError("give --at or --mine, and not both")
    place = Place(path)
    work, timeline = Restore(place.store, place.files, place.limits), place.timeline
    was_file = next((each.has_contents for each in timeline.versions(place.path) if each.exists), False)
    if mine:
        wanted = list(timeline.last_saves(place.path))
    elif at:
        wanted = [each for each in timeline.tree(place.path, place.moment(at)).values() if each.is_known]
    else:
        wanted = _last_differing_version(place, work) if was_file else _last_differing_tree(place)
    if not any(each.exists for each in wanted) and (destination or not wanted):
        what = "no save of yours" if mine else "nothing from then" if at else "nothing that differs from it"
        raise Failure(f"the history of {place} has {what}: see `sandboxmount history`")
    if destination:
        _copy(place, wanted, Path(os.path.expanduser(destination)).absolute())
        return
    now, tracked = timeline.tree(place.path, timeline.now), timeline.tracked()
    work.plan(each for each in wanted if each.role or not tracked or _differs(each, now[each.path]))
    if work.steps and any(step.wanted.path != place.path or step.current.kind == DIRECTORY for step in work.steps):
        table([_verb(step), place.files.shown(step.wanted.path)] for step in work.steps)
        confirm(f"Make {counted(len(work.steps), 'change')}?", yes=yes, refusal="nothing was restored")
    if work.steps:
        say(f"Restoring {place}. To undo this, restore it --at {_apply(place, work)}.")
    elif not work.left_alone:
        say(f"{place} is like that already.")
    _require_done(place, work.left_alone, "restored")


def _last_differing_version(place: Place, work: "Restore") -> list[Version]:
    current = work.look(place.path)[0]
    differing = (
        each for each in place.timeline.versions(place.path) if each.has_contents and each.state != current.state
    )
    return [version] if (version := next(differing, None)) else []


def _last_differing_tree(place: Place) -> list[Version]:
    now = place.timeline.tree(place.path, place.timeline.now)
    for moment, _ in place.checkpoints():
        known = [each for each in place.timeline.tree(place.path, moment).values() if each.is_known]
        if any(_differs(each, now[each.path]) for each in known):
            return known
    return []


def _differs(wanted: Version, now: Version) -> bool:
    """What is new and ignored stays."""
    return wanted.state != now.state and (now.is_known or wanted.exists)


def _verb(step: "Step") -> str:
    return "remove" if not step.wanted.exists else "change" if step.current.exists else "create"


def _apply(place: Place, work: "Restore", *, is_save: bool = False) -> str:
    """Returns the name of the moment before."""
    name = work.keep(place.path)
    paths = [os.fsdecode(step.wanted.path) for step in work.steps if not (is_save and step.wanted.exists)]
    with client.Connection(place.mount) as connection:
        connection.request("restoring", paths=paths)
        connection.wait_for("ready")
        work.apply()
        connection.send({})
        connection.result()
    return name


def _copy(place: Place, wanted: list[Version], destination: Path) -> None:
    from sandboxmount.history.export import Export

    if destination.is_dir() and wanted[0].path == place.path and wanted[0].has_contents:
        destination /= os.fsdecode(os.path.basename(place.path))
    if os.path.lexists(destination) and (not destination.is_dir() or any(destination.iterdir())):
        raise Failure(f"{destination} exists: name a new path", ExitCode.USAGE)
    destination.parent.mkdir(parents=True, exist_ok=True)
    export = Export(destination.resolve(), place.path)
    for version in sorted((each for each in wanted if each.exists), key=lambda each: each.path):
        if (data := place.store.read(version) if version.has_contents else b"") is None:
            export.problems[version.path] = place.store.why_missing(version)
        else:
            export.write(version, data)
    say(f"Wrote {counted(export.files, 'file')} to {destination}.")
    _require_done(place, export.problems, "copied")


def _require_done(place: Place, problems: dict[bytes, str], done: str) -> None:
    place.warn_of(problems, f"was not {done}")
    if problems:
        raise Failure(f"{counted(len(problems), 'path')} could not be {done}")


@click.command("resolve")
@click.argument("path", type=values.FILE)
@click.option("--mine", is_flag=True, help="Take your version whole.")
@click.option("--theirs", is_flag=True, help="Take the sandbox's version whole.")
def resolve(path: str, mine: bool, theirs: bool) -> None:
    """Merge a conflict or replaced copy into its file, and remove the copy. PATH is either of them."""
    from sandboxmount.history.merge import Copy

    if mine and theirs:
        raise click.UsageError("give --mine or --theirs, and not both")
    place = Place(path)
    directory = os.path.dirname(place.path)
    beside = filter(None, (Copy.at(os.path.join(directory, name)) for name in place.files.names(directory)))
    copies = sorted(
        (each for each in beside if place.path in (each.path, each.original)), key=lambda each: each.made_ns
    )
    if not copies:
        raise Failure(f"{place} has no conflict or replaced copy: `sandboxmount status` lists them", ExitCode.USAGE)
    for copy in copies:
        _resolve(place, copy, mine if mine or theirs else None)


def _resolve(place: Place, copy: "Copy", takes_mine: bool | None) -> None:
    from sandboxmount.history import merge
    from sandboxmount.history.restore import Restore, Step

    work, name = Restore(place.store, place.files, place.limits), place.files.shown(copy.original)
    (file, in_file), (beside, in_copy) = work.look(copy.original), work.look(copy.path)
    if in_file is None or in_copy is None or not file.kind == beside.kind == FILE:
        reason = file.problem or beside.problem or "it is no longer a file"
        raise Failure(f"cannot merge {name} ({reason}): keep the one that you want with mv")
    ours, theirs = (in_copy, in_file) if copy.is_ours else (in_file, in_copy)
    bases = merge.find_bases(place.store, copy, theirs)
    text, has_markers = (
        merge.merge_from_any(ours, bases, theirs) if takes_mine is None else (ours if takes_mine else theirs, False)
    )
    place.path = copy.original
    work.steps = [Step(file, in_file, file, text)]
    _apply(place, work, is_save=True)
    _require_done(place, work.left_alone, "changed")
    work.steps = [Step(beside, in_copy, Version(ABSENT, copy.path), b"")]
    _apply(place, work)
    _require_done(place, work.left_alone, "removed")
    if has_markers:
        cause = "both sides changed the same lines" if bases else "the version that both began with is not known"
        raise Failure(f"{name} has conflict markers for you to edit, since {cause}; the copy is removed")
    say(f"{'Merged' if takes_mine is None else 'Resolved'} {name}, and removed the copy.")
