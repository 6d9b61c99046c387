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


async def setting(caller: int, option: bytes, variable: bytes) -> bytes | None:
    """The value of an option of git itself, or else of the variable that stands for it."""
    options, _ = _parsed(await callers.arguments_of(caller))
    return options[option] if option in options else await callers.variable_of(caller, variable)


def subcommand(command_line: list[bytes]) -> bytes | None:
    """An alias needs no care here, since git starts a second process with the real subcommand."""
    return _parsed(command_line)[1]


def _parsed(command_line: list[bytes]) -> tuple[dict[bytes, bytes], bytes | None]:
    options: dict[bytes, bytes] = {}
    arguments = iter(command_line)
    if (program := posixpath.basename(next(arguments, b""))).startswith(b"git-"):
        return options, program.removeprefix(b"git-")
    for argument in arguments:
        if not argument.startswith(b"-"):
            return options, argument
        name, _, value = argument.partition(b"=")
        options[name] = next(arguments, b"") if argument in _WITH_VALUE else value
    return options, None
