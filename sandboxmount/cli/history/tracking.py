"""`sandboxmount track`, `untrack` and `checkpoint`"""

import click

from sandboxmount.cli import values
from sandboxmount.cli.history.place import Place, parse_time
from sandboxmount.cli.output import say, size
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted
from sandboxmount.history.records import CHECKPOINT, UNTRACK, Mark, within

_LONGEST_NAME = 100


@click.command("track")
@click.argument("directory", metavar="[DIR]", type=values.DIRECTORY, default=".")
def track(directory: str) -> None:
    """Keep the history of all that git would not ignore in DIR."""
    place = Place(directory, track=True)
    kept = _kept_sizes(place)
    name = _mark(place, None)
    say(f"Tracking {place}: {counted(len(kept), 'file')}, {size(sum(kept))}. This moment is {name}.")


@click.command("untrack")
@click.argument("directory", metavar="[DIR]", type=values.DIRECTORY, default=".")
def untrack(directory: str) -> None:
    """Stop tracking DIR. Its history stays until it expires."""
    place = Place(directory, looks=False)
    tops = place.timeline.to_track()
    if place.path not in tops and (above := next((top for top in tops if within(place.path, top)), None)):
        raise Failure(f"{place} is tracked as part of {place.files.shown(above)}: untrack that", ExitCode.USAGE)
    if not (inside := sorted(top for top in tops if within(top, place.path))):
        raise Failure(f"{place} is not tracked", ExitCode.USAGE)
    with place.store.writing():
        for top in inside:
            place.store.add(Mark(UNTRACK, top))
            say(f"No longer tracking {place.files.shown(top)}.")
    Place(directory, looks=False)  # The mount reads the log at each request.


@click.command("checkpoint")
@click.argument("name", required=False)
@click.option("-C", "directory", metavar="DIR", type=values.DIRECTORY, default=".", help="Any path in the mount.")
def checkpoint(name: str | None, directory: str) -> None:
    """Name this moment, for diff and restore."""
    if name is not None:
        name = name.strip()
        if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            raise Failure(f"a name has 1 to {_LONGEST_NAME} printable characters", ExitCode.USAGE)
        if parse_time(name) is not None:
            raise Failure(f"'{name}' would be taken for a time: choose another name", ExitCode.USAGE)
    place = Place(directory, whole_mount=True)
    if not place.timeline.tracked():
        raise Failure("nothing in this mount is tracked: run `sandboxmount track` in a project", ExitCode.USAGE)
    _kept_sizes(place)
    say(f"This moment is {_mark(place, name)}.")


def _kept_sizes(place: Place) -> list[int]:
    """Warns of the tracked files that are not kept."""
    tops, digests = place.timeline.tracked(), place.store.digests()
    tree = place.timeline.tree(place.path, place.timeline.now)
    files = [
        each for each in tree.values() if (each.digest or each.problem) and any(within(each.path, top) for top in tops)
    ]
    missing = {each.path: place.store.why_missing(each) for each in files if each.digest not in digests}
    place.warn_of(missing, "is not kept")
    return [each.size for each in files if each.path not in missing]


def _mark(place: Place, name: str | None) -> str:
    with place.store.writing() as timeline:
        name = name or timeline.new_name("checkpoint")
        place.store.add(Mark(CHECKPOINT, place.path, name=name))
    return name
