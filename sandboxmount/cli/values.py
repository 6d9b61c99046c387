"""Argument types."""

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
