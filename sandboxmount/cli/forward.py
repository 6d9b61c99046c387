"""`sandboxmount forward`"""

import os
import re
import signal

import click

from sandboxmount.cli import options
from sandboxmount.cli.output import say, say_error, show_warning, table
from sandboxmount.control import client, mount_table
from sandboxmount.control.mount_table import MountEntry
from sandboxmount.control.protocol import Message

_HIGHEST_PORT = 65_535
# People copy ports from a URL, from `ssh -L` and from `docker -p`.
_LOOPBACK = r"(?:(?:localhost|127\.0\.0\.1)?:)?"
_PORTS = re.compile(rf"(?:http://)?{_LOOPBACK}(?:(\d{{1,9}}):)?{_LOOPBACK}(\d{{1,9}})(?:/|/tcp)?", re.ASCII)


class PortPair(click.ParamType[tuple[int, int]]):
    name = "port"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, int]:
        if not (found := _PORTS.fullmatch(value)):
            advice = "name a directory with -C" if "/" in value else "both ends are TCP ports on localhost"
            self.fail(f"'{value}' is not a port such as 3000 or 8080:3000; {advice}", param, ctx)
        local, remote = int(found[1] or found[2]), int(found[2])
        if not remote or max(local, remote) > _HIGHEST_PORT:
            self.fail(f"a port is from 1 to {_HIGHEST_PORT}, and '{value}' is not", param, ctx)
        return local, remote


@click.command("forward", short_help="Reach the sandbox's ports on localhost.")
@options.in_directory
@click.argument("ports", metavar="[[LOCAL:]PORT]...", type=PortPair(), nargs=-1)
def command(directory: str, ports: tuple[tuple[int, int], ...]) -> int:
    """Carry connections to 127.0.0.1:LOCAL on this machine to PORT in the sandbox, until Ctrl-C.

    LOCAL is PORT unless you give it, and 0 picks a free one. With no port, list those that are
    listening in the sandbox. Only you and root can connect.
    """
    mount, _ = mount_table.locate(directory, advice=options.NAME_A_DIRECTORY)
    os.chdir("/")  # Or this command would keep the mount busy.
    if not ports:
        _list_ports(mount)
        return 0
    try:
        client.follow(mount, "forward", _show, ports=list(dict.fromkeys(ports)))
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
