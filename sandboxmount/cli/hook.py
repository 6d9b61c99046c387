"""`sandboxmount hook`, which git starts in place of a hook of the sandbox's. It is not for people."""

import base64
import os
import re
import subprocess
import tempfile
from pathlib import Path

import click

from sandboxmount.cli import remote_command
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import client, mount_table
from sandboxmount.control.protocol import Message

_PATH_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|OBJECT_DIRECTORY|QUARANTINE_PATH|ALTERNATE_OBJECT_DIRECTORIES)"
)
# Any other variable may hold a secret, or name something that only this machine has.
_OTHER_VARIABLES = re.compile(
    r"GIT_(PREFIX|REFLOG_ACTION|(AUTHOR|COMMITTER)_(NAME|EMAIL|DATE)|PUSH_(OPTION_|CERT)\w*|SENDEMAIL_FILE_\w+)"
    r"|SKIP|HUSKY|LEFTHOOK|PRE_COMMIT_ALLOW_NO_CONFIG"
)
_CREDENTIALS = re.compile(r"^(https?://)[^/]*@")
_SHELL = re.compile(rb"#! ?(/\S*/(?:env +)?(?:ba|da|z|k)?sh)(?: +(-[a-z]+))? *\n")
_LONGEST_ARGUMENT = 100_000
_RUN = """
case $1 in "~/"*) hook=$HOME/${1#??} ;; *) hook=$1 ;; esac; shift
[ -e "$hook" ] || exit 0
[ -x "$hook" ] || { printf 'hint: the hook %s is ignored, since it is not executable\\n' "$hook" >&2; exit 0; }
exec "$hook" "$@"
"""


@click.command("hook", hidden=True)
@click.argument("mountpoint")
@click.option("--there", "is_only_there", is_flag=True)
@click.argument("hook")
@click.argument("arguments", nargs=-1)
def command(mountpoint: str, is_only_there: bool, hook: str, arguments: tuple[str, ...]) -> int:
    try:
        return _run(mountpoint, is_only_there, hook, arguments)
    except Failure as failure:
        advice = "`sandboxmount trust` lets it run on this machine"
        message = f"cannot run the hook {os.path.basename(hook)} in the sandbox: {failure}; {advice}"
        raise Failure(message, ExitCode.EXEC_FAILED) from failure


def _run(mountpoint: str, is_only_there: bool, hook: str, arguments: tuple[str, ...]) -> int:
    mount, top = mount_table.locate(mountpoint)[0], Path(mountpoint)
    place = Path(os.path.abspath(hook))
    path = str(place.relative_to(top)) if not is_only_there and place.is_relative_to(top) else None
    pieces: list[bytes] = []

    def collect(message: Message) -> None:
        pieces.append(base64.b64decode(message.get("text", "")))

    plan = client.ask(mount, "hook", collect, path=path)
    if plan["runs_here"]:
        return _run_here(b"".join(pieces), hook, arguments)

    def in_sandbox(text: str, *, must_be: bool = False) -> str:
        if Path(text).is_relative_to(top):
            return str(plan["root"] / Path(text).relative_to(top))
        if must_be and os.path.isabs(text):
            raise Failure(f"{text} is outside the mount")
        return text

    in_sandbox(os.getcwd(), must_be=True)
    variables = {name: value for name, value in os.environ.items() if _OTHER_VARIABLES.fullmatch(name)}
    for name in filter(_PATH_VARIABLES.fullmatch, os.environ):
        parts = os.environ[name].split(":") if name.endswith("DIRECTORIES") else [os.environ[name]]
        variables[name] = ":".join(in_sandbox(part, must_be=True) for part in parts)
    if os.environ.get("GIT_EDITOR") == ":":  # That is how git tells a hook that no editor will be shown.
        variables["GIT_EDITOR"] = ":"
    words = [
        hook if is_only_there else in_sandbox(hook),
        *(in_sandbox(_CREDENTIALS.sub(r"\1", each)) for each in arguments),
    ]
    settings = [f"{name}={value}" for name, value in variables.items()]
    return remote_command.run(["env", *settings, "sh", "-c", _RUN, "sh", *words], ".", with_terminal=False)


def _run_here(text: bytes, hook: str, arguments: tuple[str, ...]) -> int:
    """The hook's own file could change at any moment. A shell is still told that path, as many hooks go by it."""
    shell = _SHELL.match(text if text.startswith((b"#!", b"\x7fELF")) else b"#!/bin/sh\n")
    if shell and len(text) < _LONGEST_ARGUMENT and b"\0" not in text:
        program = [*shell[1].split(), *filter(None, [shell[2]])]
        os.execv(program[0], [*program, b"-c", text, hook, *arguments])
    with tempfile.TemporaryDirectory() as directory:
        (copy := Path(directory, os.path.basename(hook))).write_bytes(text)
        copy.chmod(0o700)
        return subprocess.run([copy, *arguments], check=False).returncode
