"""`sandboxmount changes`"""

import json
import os
import signal
from datetime import datetime

import click

from sandboxmount.cli import values
from sandboxmount.cli.output import say_error, show_warning
from sandboxmount.common.text import printable
from sandboxmount.control import client, mount_table
from sandboxmount.control.protocol import Message

_COLOURS = {"created": "green", "modified": "yellow", "removed": "red", "renamed": "cyan"}


@click.command("changes", short_help="Print changes as they happen.")
@click.argument("path", type=values.DIRECTORY, default=".")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@click.option("--skip-ignored", is_flag=True, help="Leave out .git, and what git would ignore.")
def command(path: str, as_json: bool, skip_ignored: bool) -> int:
    """Print what changes below the directory PATH as it happens, until Ctrl-C."""
    mount, relative = mount_table.locate(path)
    os.chdir("/")  # Or this command would keep the mount busy.

    def show(message: Message) -> None:
        show_warning(message)
        if "ready" in message:
            say_error(f"watching {path} until Ctrl-C")
        for change in message.get("changes", ()):
            click.echo(json.dumps(change) if as_json else line_for(change))

    try:
        client.follow(mount, "changes", show, path=relative, skip_ignored=skip_ignored)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes again as it exits.
        return 128 + signal.SIGPIPE
    say_error(f"{mount.path} has been unmounted")
    return 0


def line_for(change: Message) -> str:
    """`click.echo` takes the colours out again unless it writes to a terminal."""
    time = datetime.fromisoformat(change["time"]).astimezone()
    kind = f"{change['kind']:8}"
    names = " -> ".join(printable(change[key]) for key in ("old_path", "path") if key in change)
    coloured = kind if os.environ.get("NO_COLOR") else click.style(kind, fg=_COLOURS[change["kind"]])
    return f"{time:%H:%M:%S}  {coloured}  {names}"
