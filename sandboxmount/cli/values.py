"""Argument types."""

import contextlib
import os
import re

import click
import humanfriendly
from click.shell_completion import CompletionItem

from sandboxmount.common.errors import Failure
from sandboxmount.control import bare_mountpoint, deleted, mount_table

_HIGHEST_PORT = 65_535
# People copy ports from a URL, from `ssh -L` and from `docker -p`.
_LOOPBACK = r"(?:(?:localhost|127\.0\.0\.1)?:)?"
_PORTS = re.compile(rf"(?:http://)?{_LOOPBACK}(?:(\d{{1,9}}):)?{_LOOPBACK}(\d{{1,9}})(?:/|/tcp)?", re.ASCII)


class Duration(click.ParamType[float]):
    name = "duration"

    def __init__(self, least: float, most: str) -> None:
        self._least = least
        self._most = most

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            seconds = humanfriendly.parse_timespan(value)
        except (humanfriendly.InvalidTimespan, OverflowError):
            self.fail(f"'{value}' is not a time such as 30, 0.5, 500ms or 5m", param, ctx)
        if not self._least <= seconds <= humanfriendly.parse_timespan(self._most):
            self.fail(f"it must be from {self._least:g} s to {self._most}", param, ctx)
        return seconds


class CacheSize(click.ParamType[int]):
    name = "size"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        from sandboxmount.vfs import MIN_CACHE_SIZE

        try:
            count = humanfriendly.parse_size(value, binary=True)
        except (humanfriendly.InvalidSize, OverflowError):
            self.fail(f"'{value}' is not a size such as 500M, 2G or 2GiB", param, ctx)
        if count < MIN_CACHE_SIZE:
            self.fail(f"it must be at least {MIN_CACHE_SIZE >> 20}M, and a bare number is bytes", param, ctx)
        return count


class DirectoryName(click.ParamType[str]):
    """One name, which must also survive being spelled with `-o` in a service's settings."""

    name = "name"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        name = re.sub(r"^(\./+)+(?=[^/])", "", value).rstrip("/") or value  # Shells complete `.venv` to `./.venv/`.
        if problem := self._problem(name):
            self.fail(problem, param, ctx)
        return name

    def _problem(self, name: str) -> str | None:
        from sandboxmount.remote.paths import NAME_MAX
        from sandboxmount.vfs.link_rule import BLOCKED

        if not name.isprintable():
            return "the name must be UTF-8, with no control characters"
        if len(os.fsencode(name)) > NAME_MAX:
            return f"a name can be at most {NAME_MAX} bytes long"
        if not name.strip():
            return "the name is empty"
        if "/" in name or name in (".", ".."):
            return f"'{name}' is a path: give only a name, such as .venv, which then applies at any depth"
        if "," in name:
            return f"'{name}' has a comma: repeat the option for each name"
        if "*" in name or "?" in name:
            return f"'{name}' is a pattern: repeat the option for each exact name"
        if name != name.strip():
            return f"'{name}' starts or ends with a space"
        if os.fsencode(name) == BLOCKED:
            return f"'{name}' is reserved for blocked links"
        return None


class PortPair(click.ParamType[str]):
    """Gives LOCAL:PORT."""

    name = "port"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not (found := _PORTS.fullmatch(value)):
            advice = "name a directory with -C" if "/" in value else "both ends are TCP ports on localhost"
            self.fail(f"'{value}' is not a port such as 3000 or 8080:3000; {advice}", param, ctx)
        local, remote = int(found[1] or found[2]), int(found[2])
        if not remote or max(local, remote) > _HIGHEST_PORT:
            self.fail(f"a port is from 1 to {_HIGHEST_PORT}, and '{value}' is not", param, ctx)
        return f"{local}:{remote}"


def ports_in(pair: str) -> tuple[int, int]:
    local, _, remote = pair.partition(":")
    return int(local), int(remote)


class Variable(click.ParamType[str]):
    """Gives NAME=VALUE. A message never quotes the value, which may be a secret."""

    name = "variable"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        name, equals, _ = value.partition("=")
        if not (name.isascii() and name.isidentifier()):
            self.fail("write NAME=VALUE, with letters, digits and underscores in the name", param, ctx)
        if not (equals or name in os.environ):
            self.fail(f"{name} is not set here: write {name}=VALUE", param, ctx)
        text = value if equals else f"{name}={os.environ[name]}"
        if os.fsencode(text).decode(errors="replace") != text:
            self.fail(f"the value of {name} must be UTF-8", param, ctx)
        return text


class SourceText(click.ParamType[str]):
    name = "source"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return value

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        from sandboxmount.cli import completion

        return completion.sources(incomplete)


class LocalPath(click.ParamType[str]):
    """Unlike `click.Path`, this does not look at the path, which may be a dead or stuck mount."""

    name = "path"

    def __init__(self, completion: str) -> None:
        self._completion = completion

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return value

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type=self._completion)]


class MountedPath(LocalPath):
    """A bare word that is not a path here may be the name of a source, or of a directory in ~/sandboxes."""

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if "/" in value or not value or value.startswith((".", "~")):
            return value
        if mount_table.at(mount_table.resolve(value)) or os.path.lexists(value):  # A stuck mount must not be asked.
            return value
        from sandboxmount.cli import mountpoints
        from sandboxmount.cli.config_file import ConfigFile

        with contextlib.suppress(Failure):  # A mistake in the file must not stop an unmount.
            if named := ConfigFile().named(value):
                return named.mountpoint or mountpoints.default_for(value)
        default = mount_table.resolve(mountpoints.default_for(value))
        is_known = mount_table.at(default) or default in deleted.every() or bare_mountpoint.is_closed(default)
        return str(default) if is_known else value

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        from sandboxmount.cli import completion

        paths = [str(mount.path) for mount in mount_table.of_this_user()]
        names = [
            name for name in completion.names() if str(mount_table.resolve(self.convert(name, param, ctx))) in paths
        ]
        found = [CompletionItem(each) for each in (*names, *paths) if each.startswith(incomplete)]
        return found or super().shell_complete(ctx, param, incomplete)


FILE = LocalPath("file")
DIRECTORY = LocalPath("dir")
MOUNTED = MountedPath("dir")
SOURCE = SourceText()
