"""`sandboxmount exec`"""

import re

import click

from sandboxmount.cli import options, remote_command, values
from sandboxmount.cli.output import say_error

_NOT_FOUND = 127


@click.command("exec", context_settings={"allow_interspersed_args": False}, short_help="Run a command in the sandbox.")
@options.in_directory
@click.option("-t", "--tty", is_flag=True, help="Give the command a terminal, as vim or a Python prompt needs.")
@click.option(
    "-e",
    "--env",
    "variables",
    metavar="NAME[=VALUE]",
    type=values.Variable(),
    multiple=True,
    help="Set a variable for the command. With no value, pass on yours.",
)
@click.option("-i", is_flag=True, hidden=True, expose_value=False)  # People type `-it`, and input is always passed on.
@click.argument("argv", metavar="[--] COMMAND...", nargs=-1, required=True)
def command(directory: str, tty: bool, variables: tuple[str, ...], argv: tuple[str, ...]) -> int:
    """Deliver unsent changes, then run COMMAND in the sandbox, in the directory that matches this one.

    The exit status is the command's own, or 125 if it could not be run. There is no shell: for a
    pipeline, run `sh -c '...'`.
    """
    status = remote_command.run(argv, directory, variables, with_terminal=tty)
    if status == _NOT_FOUND and re.search(r"[\s|&;<>$*=]", argv[0]):
        say_error("`exec` uses no shell: for a pipeline or other shell syntax, run `sandboxmount exec sh -c '...'`")
    return status
