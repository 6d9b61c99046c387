"""Whether a caller is git, and which subcommand it runs."""

import posixpath

from sandboxmount import callers

# These take the index's lock only to save what they have learnt, and go on in silence if they cannot.
_ONLY_LOOKING = frozenset({b"status", b"diff", b"describe"})
# Each of these options of git itself may have its value in the next argument.
_WITH_VALUE = frozenset(b"-C -c --git-dir --work-tree --namespace --super-prefix --config-env --attr-source".split())


def is_git_or_helper(caller: int) -> bool:
    program = callers.program_of(caller)
    return program == b"git" or program.startswith(b"git-")


async def is_only_looking(caller: int) -> bool:
    return is_git_or_helper(caller) and subcommand(await callers.arguments_of(caller)) in _ONLY_LOOKING


def subcommand(command_line: list[bytes]) -> bytes | None:
    """An alias needs no care here, since git starts a second process with the real subcommand."""
    arguments = iter(command_line)
    if (program := posixpath.basename(next(arguments, b""))).startswith(b"git-"):
        return program.removeprefix(b"git-")
    for argument in arguments:
        if argument in _WITH_VALUE:
            next(arguments, None)
        elif not argument.startswith(b"-"):
            return argument
    return None
