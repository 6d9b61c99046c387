"""`sandboxmount rescue` and `forget`, which need no mount."""

import logging
import os
from pathlib import Path

import click

from sandboxmount.cli import values
from sandboxmount.cli.history.place import confirm
from sandboxmount.cli.mount_arguments import find_source
from sandboxmount.cli.output import say
from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted, printable
from sandboxmount.history.store import Store


@click.command("rescue")
@click.argument("source", type=values.SOURCE)
@click.argument("directory", type=values.DIRECTORY)
def rescue(source: str, directory: str) -> None:
    """Save all that this machine has of SOURCE in a new DIRECTORY. It needs no sandbox."""
    import trio

    from sandboxmount import daemon

    logging.getLogger("sandboxmount.remote").setLevel(logging.ERROR)  # It would report an outage, with no call made.
    destination = Path(os.path.expanduser(directory)).resolve()
    with daemon.as_failure():
        rescued = trio.run(daemon.rescue, find_source(source)[1], destination)
    report = destination / daemon.RESCUE_REPORT
    (report / "missing.txt").write_text("".join(f"{printable(path)}: {why}\n" for path, why in rescued.missing.items()))
    say(f"Saved {counted(rescued.files, 'file')} in {destination}.")
    say(f"{counted(len(rescued.missing), 'path')} missing or out of date: see {report / 'missing.txt'}.")
    if rescued.yours:
        say(f"{counted(rescued.yours, 'save')} of yours that the sandbox changed or removed: see {report / 'yours'}.")
    if rescued.unsent:
        say(f"{counted(rescued.unsent, 'unsent change')}, each by itself: see {report / 'unsent'}.")
    if rescued.local_store:
        say(f"Its --local directories are still in {rescued.local_store}.")


@click.command("forget")
@click.argument("source", type=values.SOURCE, required=False)
@click.option("--all", "everything", is_flag=True, help="Forget the history of every source.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def forget(source: str | None, everything: bool, yes: bool) -> None:
    """Delete the history of SOURCE for good, and stop tracking it."""
    from sandboxmount import daemon

    if everything == (source is not None):
        raise click.UsageError("give either a source, as `sandboxmount status` shows it, or --all")
    if source is None:
        chosen = list(directories.histories().glob("*"))
    else:
        found = daemon.find_sources(find_source(source)[1]).items()
        chosen = [
            path for each, root in found if (path := directories.history(each.provider, each.sandbox, root)).exists()
        ]
        if not chosen:
            raise Failure(f"this machine has no history of {source}", ExitCode.USAGE)
    what = f"the history of {counted(len(chosen), 'source')}"
    confirm(f"Delete {what}, with your saves?", yes=yes or not chosen, refusal="nothing was deleted")
    for directory in chosen:
        Store(directory).clear()
    say(f"Deleted {what}.")
