"""`sandboxmount shell`"""

import os

import click

from sandboxmount.cli import options, remote_command


@click.command("shell", short_help="Open a shell in the sandbox.")
@options.in_directory
def command(directory: str) -> int:
    """Deliver unsent changes, then open a shell in the sandbox, in the directory that matches this one.

    The exit status is the shell's own, or 125 if it could not be run.
    """
    return remote_command.run((), directory, with_terminal=os.isatty(0))
