"""Turns what `mount` or `enable` was given into one mount's config, with the help of `config.toml`."""

import contextlib
import difflib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sandboxmount.cli import env_file, mountpoints, options
from sandboxmount.cli.config_file import ConfigFile
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import mount_table

if TYPE_CHECKING:
    from sandboxmount.daemon import MountConfig, Source


@contextlib.contextmanager
def resolved(
    text: str, mountpoint: str | None, given: dict[str, Any], reused: Callable[["Source"], Path | None] = lambda _: None
) -> Iterator[tuple["MountConfig", options.Choices]]:
    """With no mountpoint it makes one, which it removes on leaving unless something is mounted there.

    For a source that has no name, `reused` may give one that was made before.
    """
    typed = options.typed(**given)
    file = ConfigFile(is_ignored="no_config" in dict(typed))
    file.check(commands())
    name, source = find_source(text, file)
    choices = options.combine([*file.choices(name), *typed])
    env_file.load(choices.pop("env_file", None))
    if mountpoint is not None:
        path = mount_table.resolve(mountpoint)
    elif name and (named := file.named(name)) and ":" not in text:
        mountpoints.claim(path := mount_table.resolve(named.mountpoint or mountpoints.default_for(name)))
    else:
        path = reused(source) or next(filter(mountpoints.claim, mountpoints.candidates(source, file.names())))
    try:
        yield options.make_config(source, str(path), choices), choices
    finally:
        if mountpoint is None:
            mountpoints.tidy(path)


def find_source(text: str, file: ConfigFile | None = None) -> tuple[str | None, "Source"]:
    """The source, and its name if it was given by one. `NAME:/path` is another directory of the same sandbox."""
    from sandboxmount.daemon import Source

    file = file or ConfigFile()
    name, colon, path = text.strip().partition(":")
    if named := file.named(name := name.rstrip("/")):
        source = Source.parse(named.source)
        return name, source.with_path(path) if colon else source
    try:
        return None, Source.parse(text)
    except Failure as failure:
        if meant := difflib.get_close_matches(name, file.names(), n=1):
            raise Failure(f"'{text}' is not a source: did you mean {meant[0]}?", ExitCode.USAGE) from failure
        raise


def commands() -> list[str]:
    context = click.get_current_context().find_root()
    return context.command.list_commands(context) if isinstance(context.command, click.Group) else []
