"""Argument types."""

import os
import re

import click
import humanfriendly
from click.shell_completion import CompletionItem

from sandboxmount.control import mount_table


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


class LocalPath(click.ParamType[str]):
    """Unlike `click.Path`, this does not look at the path, which may be a dead or stuck mount."""

    name = "path"

    def __init__(self, completion: str) -> None:
        self._completion = completion

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return value

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        if self._completion == "mounted":
            paths = [str(mount.path) for mount in mount_table.of_this_user()]
            if found := [CompletionItem(path) for path in paths if path.startswith(incomplete)]:
                return found
        return [CompletionItem(incomplete, type="file" if self._completion == "file" else "dir")]


FILE = LocalPath("file")
DIRECTORY = LocalPath("dir")
MOUNTED = LocalPath("mounted")
