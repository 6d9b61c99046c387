"""A mount's options. Each has two spellings: `--cache-size 1G` and `-o cache_size=1G`."""

import difflib
import os
from typing import TYPE_CHECKING, Any

import click

from sandboxmount.cli import values
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import mount_table
from sandboxmount.history.limits import Limits

if TYPE_CHECKING:
    from sandboxmount.daemon import MountConfig, Source

Choices = dict[str, Any]
"""Only what the user chose, by each option's `-o` name. The defaults belong to `vfs.Settings`.

An option that can be repeated has a tuple.
"""


Choice = tuple[str, Any]


def _flag(names: str, text: str) -> click.Option:
    return click.Option(names.split(), is_flag=True, help=text)


def _valued(name: str, kind: click.ParamType[Any], text: str) -> click.Option:
    return click.Option([name], type=kind, help=text)


def _duration(least: float) -> values.Duration:
    return values.Duration(least, "1 day")


FOREGROUND = _flag("-f --foreground", "Stay attached, and log to standard error.")
ENV_FILE = _valued("--env-file", values.FILE, "Read credentials from this file of NAME=value lines.")
NAME_A_DIRECTORY = "go into one, or name it with -C DIR"
in_directory = click.option(
    "-C",
    "directory",
    metavar="DIR",
    type=values.MOUNTED,
    default=".",
    help="Act as if run in this mounted directory.",
)
COMMON = [
    _flag("--write-back", "Return from a write once it is on local disk; deliver it moments later."),
    _flag("--offline", "As --write-back, and go on from the cache when the sandbox cannot be reached."),
    click.Option(
        ["--local"],
        type=values.DirectoryName(),
        multiple=True,
        help="Keep directories of this name, such as .venv, on this machine. Repeat it for more names.",
    ),
    click.Option(
        ["--forward"],
        type=values.PortPair(),
        multiple=True,
        metavar="[LOCAL:]PORT",
        help="Reach this port of the sandbox on localhost. Repeat it for more ports.",
    ),
    _flag("--read-only", "Refuse every change."),
    _flag("--start", "Start the sandbox when it is stopped."),
]
GROUPS = {
    "Safety and sharing": [
        _flag("--untrusted", "Keep programs in the mount from running, and git from using it."),
        _valued("--symlinks", click.Choice(["contain", "raw"]), "raw lets links lead out of the mount."),
        _valued("--locks", click.Choice(["shared", "local"]), "local keeps flock and fcntl locks on this machine."),
        _valued("--idmap", click.Choice(["user", "none"]), "none shows owners as the sandbox reports them."),
        _flag("--allow-other", "Let other local users in, as far as the mode bits allow."),
    ],
    "Cache and history": [
        _valued(
            "--cache-size", values.CacheSize(), "Disk space for the cache of all sandboxes together. [default: 2G]"
        ),
        _flag("--temporary-cache", "Keep nothing in the cache after unmounting, and no history."),
        _valued("--history-days", click.IntRange(1, 3650), "How long versions are kept. [default: 14]"),
        _valued("--history-size", values.CacheSize(), "Disk space for this source's history. [default: 1G]"),
        _valued("--history-file-size", values.CacheSize(), "The largest file that the history keeps. [default: 8M]"),
    ],
    "Tuning": [
        _valued("--ttl", _duration(0), "How long to trust what no watch covers. [default: 1s]"),
        _valued("--timeout", _duration(0.1), "How long to wait for the sandbox. [default: 30s]"),
        _valued("--idle", _duration(0), "Go quiet after this long unused; 0 never does. [default: 60s]"),
        _flag("--no-git", "Let `git status` take the index's lock, which can get in the agent's way."),
        _flag("--no-events", "Raise no inotify events for the sandbox's changes."),
        _valued("--remote", click.Choice(["auto", "direct"]), "direct does without the sandbox's python3."),
    ],
    "Running": [
        FOREGROUND,
        ENV_FILE,
        _flag("--no-config", "Do not read config.toml."),
        _flag("-v --verbose", "Log in detail."),
        click.Option(["-o", "listed"], multiple=True, metavar="OPTION,...", help="Options as mount(8) gives them."),
    ],
}
SHARED = [*COMMON, *(each for group in GROUPS.values() for each in group if each is not FOREGROUND)]
BY_NAME = {str(option.name): option for option in (FOREGROUND, *SHARED) if option.name != "listed"}

_KERNEL_FLAGS = ("noexec", "noatime", "sync", "dirsync", "default_permissions")
_SWITCHES = {
    **{name: (name, True) for name in _KERNEL_FLAGS},
    "ro": ("read_only", True),
    "rw": ("read_only", False),
    "exec": ("noexec", False),
    "atime": ("noatime", False),
    "async": ("sync", False),
}
# These are for mount(8) itself, or change nothing here. mount.fuse3 adds `dev` and `suid` unasked.
_WITHOUT_EFFECT = frozenset(
    """defaults auto noauto user nouser users owner group nofail _netdev comment dev nodev suid nosuid nonempty
    relatime norelatime strictatime nostrictatime diratime nodiratime lazytime nolazytime
    iversion noiversion nomand silent loud""".split()  # noqa: SIM905
)


class MountCommand(click.Command):
    """Its help has the options in groups."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        common = [*COMMON, *filter(None, [self.get_help_option(ctx)])]
        for title, group in {"Options": common, **GROUPS}.items():
            with formatter.section(title):
                ours = (each for each in self.get_params(ctx) if each in group)
                formatter.write_dl([record for each in ours if (record := each.get_help_record(ctx))])


def typed(listed: tuple[str, ...], **given: Any) -> list[Choice]:
    """Those of the command line. A long option comes after `-o`, and so wins over it."""
    words = filter(None, map(str.strip, ",".join(listed).split(",")))
    pairs = [pair for word in words for pair in _parse(word).items()]
    return pairs + [(name, value) for name, value in given.items() if value not in (None, ()) and value is not False]


def combine(pairs: list[Choice]) -> Choices:
    """The last one wins, except that a repeatable option adds up."""
    choices: Choices = {}
    for name, value in pairs:
        earlier = choices.get(name, ())
        if name == "forward":  # A later choice for a port of the sandbox replaces an earlier one.
            ports = {values.ports_in(each)[1] for each in value}
            earlier = tuple(each for each in earlier if values.ports_in(each)[1] not in ports)
        choices[name] = tuple(dict.fromkeys(earlier + value)) if isinstance(value, tuple) else value
    return {name: value for name, value in choices.items() if value is not False}


def _parse(word: str) -> Choices:
    spelled, equals, value = word.partition("=")
    name = spelled.replace("-", "_")
    if name in _WITHOUT_EFFECT or spelled.lower().startswith("x-"):
        return {}
    option = BY_NAME.get(name)
    if option is None and name not in _SWITCHES:
        meant = difflib.get_close_matches(name.strip("_"), [*BY_NAME, *_SWITCHES], n=1)
        raise _invalid(spelled, f"there is no such option; did you mean {meant[0]}?" if meant else "no such option")
    if option is None or option.is_flag:
        if equals:
            raise _invalid(spelled, "it takes no value")
        return dict([_SWITCHES.get(name, (name, True))])
    if not value:
        raise _invalid(spelled, f"it needs a value, as in {spelled}=VALUE")
    try:
        converted = option.type.convert(value, None, None)
    except click.BadParameter as error:
        raise _invalid(spelled, error.message) from error
    return {name: (converted,) if option.multiple else converted}


def _invalid(name: str, problem: str) -> Failure:
    return Failure(f"-o {name}: {problem}", ExitCode.USAGE)


def as_argument(choices: Choices) -> str:
    """The `-o` argument that gives these choices."""

    def word(name: str, value: object) -> str:
        if isinstance(value, tuple):
            return ",".join(word(name, each) for each in value)
        if isinstance(value, float):
            value = f"{value:f}".rstrip("0").rstrip(".")
        return name if value is True else f"{name}={value}"

    return ",".join(word(name, value) for name, value in choices.items())


def make_config(source: "Source", mountpoint: str, choices: Choices) -> "MountConfig":
    from sandboxmount.daemon import MountConfig
    from sandboxmount.vfs import Settings

    same = ("read_only", "offline", "untrusted", "start", "ttl", "timeout", "idle", "cache_size")
    settings = Settings(
        **{name: choices[name] for name in same if name in choices},
        write_back="write_back" in choices or "offline" in choices,
        keeps_cache="temporary_cache" not in choices,
        raw_symlinks=choices.get("symlinks") == "raw",
        shares_locks=choices.get("locks") != "local",
        map_owners=choices.get("idmap") != "none",
        direct=choices.get("remote") == "direct",
        local_names=frozenset(map(os.fsencode, choices.get("local", ()))),
    )
    kernel = {name for name in (*_KERNEL_FLAGS, "allow_other") if name in choices}
    kernel |= {name for name, wanted in (("ro", settings.read_only), ("noexec", settings.untrusted)) if wanted}
    supports_git = not (settings.untrusted or "no_git" in choices)
    path = mount_table.resolve(mountpoint)
    limits = Limits(**{name: choices[f"history_{name}"] for name in Limits._fields if f"history_{name}" in choices})
    history = limits if settings.keeps_cache else None
    forwards = tuple(map(values.ports_in, choices.get("forward", ())))
    return MountConfig(
        source, path, settings, frozenset(kernel), supports_git, "no_events" not in choices, history, forwards
    )
