"""Chooses the command, and turns whatever it raises into one line and an exit status."""

import difflib
import importlib
import os
import re
import signal
import sys
from typing import NoReturn, cast

import click
from click.shell_completion import CompletionItem

from sandboxmount.cli import mount, options
from sandboxmount.cli.config_file import ConfigFile
from sandboxmount.cli.output import say_error
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import describe
from sandboxmount.history import HistoryError

# Each command's module and its name there, in the order of the help. Only the one that runs is imported.
_GROUPS = {
    "Mounts": {
        **{name: (name, "command") for name in ("mount", "unmount", "status", "enable", "disable")},
        "list": ("listing", "command"),
        "doctor": ("doctor", "command"),
    },
    "In the sandbox": {
        "exec": ("execute", "command"),
        **{name: (name, "command") for name in ("shell", "forward", "changes", "trust", "hook", "url")},
    },
    "History": {
        **{name: ("history.tracking", name) for name in ("track", "untrack", "checkpoint")},
        **{name: ("history.reading", name) for name in ("history", "diff")},
        **{name: ("history.restoring", name) for name in ("restore", "resolve")},
        **{name: ("history.rescuing", name) for name in ("rescue", "forget")},
    },
    "Unsent changes and the cache": {name: (name, "command") for name in ("sync", "unsent", "cache", "refresh")},
}
_COMMANDS = {name: place for group in _GROUPS.values() for name, place in group.items()}
_HELP = ["-h", "--help"]


class _Program(click.Group):
    """`mount` is the command when no other is named, which is also how mount(8) calls us."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*_COMMANDS, *_HELP, "--version"):
            if not ctx.resilient_parsing:
                if re.fullmatch(r"[A-Za-z][A-Za-z-]*", args[0]):
                    self._refuse_unknown_command(args)
                self._refuse_flags_before_command(args)
            args = ["mount", *args]
        return super().parse_args(ctx, args)

    def _refuse_unknown_command(self, args: list[str]) -> None:
        from sandboxmount import daemon

        names = ConfigFile().names()
        if args[0] in names or not (as_source := daemon.spellings(args[0])):
            return
        if meant := difflib.get_close_matches(args[0], [*_COMMANDS, *names], n=1, cutoff=0.7):
            advice = f"did you mean '{meant[0]}'?"
        else:
            advice = f"see `sandboxmount --help`; {as_source}"
        raise Failure(f"there is no command '{args[0]}': {advice}", ExitCode.USAGE)

    def _refuse_flags_before_command(self, args: list[str]) -> None:
        flags = {name for each in mount.command.params if getattr(each, "is_flag", False) for name in each.opts}
        if (word := next((each for each in args if each not in flags), None)) in _COMMANDS:
            advice = f"see `sandboxmount {word} --help`"
            raise Failure(f"options go after the command, and each has its own: {advice}", ExitCode.USAGE)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from sandboxmount.cli import completion

        is_option = incomplete.startswith("-")
        of_mount = mount.command.shell_complete(ctx, incomplete) if is_option else completion.sources(incomplete)
        return list({item.value: item for item in (*super().shell_complete(ctx, incomplete), *of_mount)}.values())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, name = _COMMANDS[cmd_name]
        return cast(click.Command, getattr(importlib.import_module(f"{__package__}.{module}"), name))

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_usage(ctx.command_path, "SOURCE [MOUNTPOINT] [OPTIONS]")
        formatter.write_usage(ctx.command_path, "COMMAND [ARGUMENTS]", prefix="   or: ")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = (each.get_help_record(ctx) for each in (*options.COMMON, *self.get_params(ctx)))
        with formatter.section("Options"):
            formatter.write_dl([record for record in records if record])
        with formatter.section("More options, which `sandboxmount mount --help` explains"):
            names = {title: (max(each.opts, key=len) for each in group) for title, group in options.GROUPS.items()}
            formatter.write_dl([(title, " ".join(group)) for title, group in names.items()])
        for title, group in _GROUPS.items():
            commands = {name: self.get_command(ctx, name) for name in group}
            with formatter.section(title):
                shown = {name: each for name, each in commands.items() if each and not each.hidden}
                formatter.write_dl([(name, each.get_short_help_str(80)) for name, each in shown.items()])


@click.group(
    cls=_Program,
    help=mount.command.help,
    context_settings={"help_option_names": _HELP, "max_content_width": 100},
)
@click.version_option(package_name="sandboxmount", message="%(package)s %(version)s")
def program() -> None:
    pass


def main() -> NoReturn:
    # If a standard stream was closed, a socket of ours would take its number.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    if "_SANDBOXMOUNT_COMPLETE" in os.environ:
        importlib.import_module(f"{__package__}.completion")  # It replaces click's completer for bash.
    try:
        code = program.main(prog_name="sandboxmount", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = ExitCode.USAGE
    except click.UsageError as error:
        name = error.ctx.command_path if error.ctx else "sandboxmount"
        say_error(f"{' '.join(error.format_message().splitlines())} (see `{name} --help`)")
        code = ExitCode.USAGE
    except Failure as failure:
        say_error(str(failure))
        code = failure.code
    except HistoryError as error:
        say_error(str(error))
        code = ExitCode.FAILED
    except click.Abort:
        code = 128 + signal.SIGINT
    except OSError as error:
        say_error(describe(error))
        code = ExitCode.FAILED
    sys.exit(int(code))
