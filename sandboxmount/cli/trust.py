"""`sandboxmount trust`"""

import base64
import os

import click

from sandboxmount.cli import values
from sandboxmount.cli.output import say
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted
from sandboxmount.control import client, mount_table
from sandboxmount.control.protocol import Message


@click.command("trust")
@click.argument("directory", metavar="[DIR]", type=values.FILE, default=".")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--revoke", is_flag=True, help="Take back all that was trusted in the repository.")
def command(directory: str, yes: bool, revoke: bool) -> None:
    """Show what is hidden from git in a repository, and have git obey it."""
    mount, path = mount_table.locate(directory)
    if revoke:
        say(f"Took back the trust in {counted(client.ask(mount, 'revoke', path=path), 'text')}.")
        return
    items: list[Message] = []

    def collect(message: Message) -> None:
        if "digest" in message:
            items.append({**message, "text": b""})
        elif "text" in message:
            items[-1]["text"] += base64.b64decode(message["text"])

    client.ask(mount, "review", collect, path=path)
    if not items:
        say("Nothing is hidden from git in this repository.")
        return
    _show(items)
    if not (yes or os.isatty(0)):
        raise Failure("nothing was trusted: confirm on a terminal, or add --yes", ExitCode.USAGE)
    if not (yes or click.confirm("Have git obey this on your machine, as you?")):
        raise Failure("nothing was trusted")
    client.ask(mount, "trust", path=path, digests=[item["digest"] for item in items])
    say("Trusted, for as long as it stays the same.")


def _show(items: list[Message]) -> None:
    heading = None
    for item in items:
        if heading != (heading := item["file"] + (" (a hook, which now runs in the sandbox)" * item["is_hook"])):
            say(f"{heading}:")
        for line in os.fsdecode(item["text"]).removesuffix("\n").split("\n"):
            say(f"  | {line.expandtabs(4)}")
    say()
    say("A hook or command that you trust often runs the repository's files, which the sandbox can still change.")
