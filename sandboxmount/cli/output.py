"""Messages, tables and progress. Everything shown passes through `printable`."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import click
import humanfriendly

from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted, printable
from sandboxmount.control.protocol import Message

Listener = Callable[[Message], None]

_UNWRAPPED_WIDTH = 20_000


class _Bar(NamedTuple):
    text: str
    done: int
    total: int | None


def say(text: str = "") -> None:
    click.echo(printable(text))


def say_error(text: str) -> None:
    click.echo(f"sandboxmount: {printable(text)}", err=True)


def warn(text: str) -> None:
    say_error(f"warning: {text}")


def say_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def size(count: int) -> str:
    return humanfriendly.format_size(count, binary=True)


def table(rows: Iterable[Sequence[str]], headings: Sequence[str] = ()) -> None:
    """Cells are folded to fit a terminal, and never cut short or folded for a pipe."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[Text(printable(cell)) for cell in row] for row in rows]
    layout = Table(box=None, pad_edge=False, show_header=bool(headings))
    for heading in headings or [""] * len(cells[0]):
        layout.add_column(heading, overflow="fold")
    for row in cells:
        layout.add_row(*row)
    console = Console(width=None if os.isatty(1) else _UNWRAPPED_WIDTH)
    with console.capture() as captured:
        console.print(layout)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def show_warning(message: Message) -> None:
    if "warning" in message:
        warn(message["warning"])


def delivery_progress() -> contextlib.AbstractContextManager[Listener]:
    most = 0

    def measure(message: Message) -> _Bar | None:
        nonlocal most
        if not (progress := message.get("progress")):
            return None
        changes, count = progress["unsent_changes"], progress["unsent_bytes"]
        most = max(most, left := changes + count)
        return _Bar(f"Delivering {counted(changes, 'change')}, {size(count)}", most - left, most)

    return _progress(measure)


def fetch_progress() -> contextlib.AbstractContextManager[Listener]:
    def measure(message: Message) -> _Bar | None:
        if "fetched" not in message:
            return None
        done, total = message["fetched"]
        return _Bar(f"Fetching {size(done)} of {size(total)}", done, total) if total else _Bar("Listing", 0, None)

    return _progress(measure)


@contextlib.contextmanager
def _progress(measure: Callable[[Message], _Bar | None]) -> Iterator[Listener]:
    """Gives a listener for a daemon's messages, which draws a bar if standard error is a terminal."""
    if not os.isatty(2):
        yield show_warning
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    with Progress(TextColumn("{task.description}"), BarColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None, visible=False)

        def listen(message: Message) -> None:
            show_warning(message)
            if measured := measure(message):
                text, done, total = measured
                bar.update(task, description=text, total=total, completed=done, visible=done != total, refresh=True)

        yield listen


def require_delivered(left: int, preface: str = "") -> None:
    if left:
        message = f"{preface}{counted(left, 'change')} could not be delivered: see `sandboxmount unsent list`"
        raise Failure(message, ExitCode.UNSENT)
