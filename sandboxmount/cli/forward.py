"""`sandboxmount forward`"""

import os
import signal

import click

from sandboxmount.cli import options, values
from sandboxmount.cli.output import say, say_error, show_warning, table
from sandboxmount.control import client, mount_table
from sandboxmount.control.mount_table import MountEntry
from sandboxmount.control.protocol import Message


@click.command("forward", short_help="Reach the sandbox's ports on localhost.")
@options.in_directory
@click.argument("ports", metavar="[[LOCAL:]PORT]...", type=values.PortPair(), nargs=-1)
def command(directory: str, ports: tuple[str, ...]) -> int:
    """Carry connections to localhost:LOCAL on this machine to PORT in the sandbox, until Ctrl-C.

    LOCAL is PORT unless you give it, and 0 picks a free one. With no port, list those that are
    listening in the sandbox. Only you and root can connect.
    """
    mount, _ = mount_table.locate(directory, advice=options.NAME_A_DIRECTORY)
    os.chdir("/")  # Or this command would keep the mount busy.
    if not ports:
        _list_ports(mount)
        return 0
    try:
        client.follow(mount, "forward", _show, ports=list(map(values.ports_in, dict.fromkeys(ports))))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    say_error(f"{mount.path} has been unmounted")
    return 0


def _list_ports(mount: MountEntry) -> None:
    if listeners := client.ask(mount, "ports"):
        table([(str(port), address) for port, address in listeners], ("PORT", "ADDRESS"))
    else:
        say_error("nothing is listening in the sandbox")


def _show(message: Message) -> None:
    show_warning(message)
    if pair := message.get("forwarding"):
        say(f"127.0.0.1:{pair[0]} -> port {pair[1]} in the sandbox")
