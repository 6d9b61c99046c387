"""The shell script that starts a command of `exec` or `shell`, much as a login to the sandbox would."""

import os
import re
import shlex
from collections.abc import Sequence

import trio

from sandboxmount import kit
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import printable

_LOGIN_SECONDS = 5
_REPLY_BYTES = 1 << 16
_SYSTEM_DIRECTORY = re.compile(r"(/usr(/local)?)?/(s?bin|games)/?")

_SHELL = '"$(command -v "${SHELL:-bash}" || command -v bash || echo sh)"'
# Tools such as nvm add themselves only to an interactive shell, which must not take the command's terminal.
# csh takes -l only by itself.
_LOGIN_PATH = f"""
login_path() {{
    for attempt in interactive plain; do
        set -- {_SHELL} -l
        [ $attempt = plain ] || set -- "$@" -i -c 'echo; /usr/bin/env'
        ! command -v timeout >/dev/null || set -- timeout -s KILL {_LOGIN_SECONDS} "$@"
        ! command -v setsid >/dev/null || set -- setsid "$@"
        set -- "$(echo 'echo; /usr/bin/env' | "$@" 2>/dev/null | sed -n '/^PATH=/{{s///p;q;}}')"
        [ -z "$1" ] || break
    done 2>/dev/null
    printf %s "$1"
}}
"""
_ENTER = f"""
cd "$1" 2>/dev/null || {{ printf '%s\\n' "$2" >&2; exit {ExitCode.EXEC_FAILED:d}; }}
shift 2
"""
# Full-screen programs refuse a terminal that the image has no description of, such as xterm-kitty.
_CHOOSE_TERM = """
is_described() {
    for place in "${TERMINFO-}" ~/.terminfo /etc/terminfo /lib/terminfo /usr/share/terminfo; do
        [ -e "$place/${TERM%"${TERM#?}"}/$TERM" ] && return
    done
}
[ "$TERM" = dumb ] || is_described || TERM=xterm-256color
"""
_SPEAK_UTF8 = """
[ -n "${LC_ALL:-$LANG}" ] && [ "$(locale charmap 2>&1)" = UTF-8 ] || { unset LC_ALL LC_CTYPE; export LANG=C.UTF-8; }
"""
_SET_VARIABLES = """
[ -z "$1" ] || export PATH="$1"
[ -z "$2" ] || eval "$(cat "$2"; rm -f "$2")"
shift 2
"""
# A value may be a secret, and `ps` can show the arguments of a command on both machines.
_STORE_VARIABLES = 'file=$(mktemp) && cat >"$file" && printf %s "$file"'
# The program may have been installed since the daemon asked for the login's PATH.
_RUN = f"""{_LOGIN_PATH}
case $1 in */*) exec "$@"; esac
command -v -- "$1" >/dev/null || {{ login=$(login_path); PATH=$PATH${{login:+:$login}}; }}
command -v -- "$1" >/dev/null && exec "$@"
directory=$PWD up=
while
    for place in .venv/bin node_modules/.bin; do
        [ -x "$directory/$place/$1" ] || continue
        printf 'sandboxmount: %s is not on PATH in the sandbox: run it as %s\\n' "$1" "$up$place/$1" >&2
        exit 127
    done
    [ -n "$directory" ]
do directory=${{directory%/*}} up=../$up; done
exec "$@"
"""
# A login shell would replace the PATH that an image sets. Over ssh, it is what gives the user theirs.
_RUN_SHELL = f"exec {_SHELL} ${{SSH_CONNECTION:+-l}}"


class CommandScript:
    """It asks a login for its PATH only once, since login scripts can be slow, and may start programs."""

    def __init__(self) -> None:
        self._path: str | None = None

    async def around(
        self,
        sandbox: kit.Sandbox,
        argv: Sequence[str],
        directory: str,
        variables: Sequence[str],
        *,
        has_terminal: bool,
        is_utf8: bool,
    ) -> list[str]:
        """An empty `argv` runs the user's shell. Each variable is NAME=VALUE."""
        if self._path is None:
            self._path = await _ask_path(sandbox)
        # The file of variables is removed before the step that can fail.
        script = _CHOOSE_TERM * has_terminal + _SPEAK_UTF8 * is_utf8 + _SET_VARIABLES + _ENTER
        complaint = f"sandboxmount: cannot start the command in the sandbox: cannot enter {printable(directory)}"
        start = ["sh", "-c", script + (_RUN if argv else _RUN_SHELL), "sh", self._path]
        return [*start, await _store(sandbox, variables) if variables else "", directory, complaint, *argv]


async def _ask_path(sandbox: kit.Sandbox) -> str:
    """Empty if the command's own is to stay."""
    argv = ["sh", "-c", f'{_LOGIN_PATH}echo "$PATH"; login_path']
    with trio.move_on_after(3 * _LOGIN_SECONDS):
        result = await sandbox.run(argv, timeout=0, max_output=_REPLY_BYTES)
        own, _, of_login = result.stdout.decode(errors="replace").partition("\n")
        if own and (path := merge_paths(own, of_login)).isprintable():
            return path
    return ""


async def _store(sandbox: kit.Sandbox, variables: Sequence[str]) -> str:
    """The path of a private file that sets them."""
    async with sandbox.spawn(["sh", "-c", _STORE_VARIABLES]) as process:
        await process.send(f"export {shlex.join(variables)}".encode())
        await process.close_stdin()
        path = b""
        async for stream, data in process:
            path = (path + data)[:_REPLY_BYTES] if stream == "stdout" else path
        if await process.wait() or not path.startswith(b"/"):
            raise Failure("-e needs `mktemp` and a writable temporary directory in the sandbox")
    return path.decode(errors="replace")


def merge_paths(own: str, of_login: str) -> str:
    """What a login adds comes first, as it would there. But the system's directories never hide the image's own."""
    kept = own.split(":")
    added = [each for each in dict.fromkeys(of_login.split(":")) if os.path.isabs(each) and each not in kept]
    system = [each for each in added if _SYSTEM_DIRECTORY.fullmatch(each)]
    return ":".join([*(each for each in added if each not in system), *kept, *system])
