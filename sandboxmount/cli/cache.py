"""`sandboxmount cache`: what stays on this machine between mounts."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from sandboxmount.cli import values
from sandboxmount.cli.mount_arguments import find_source
from sandboxmount.cli.output import fetch_progress, say, say_json, size, table, warn
from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted
from sandboxmount.control import client, mount_table

if TYPE_CHECKING:
    from sandboxmount import vfs

_HEADINGS = ("SOURCE", "SIZE", "USED (UTC)", "PINNED")


@click.group("cache")
def command() -> None:
    """List, pin, unpin or clear the files that are cached on this machine."""


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with one object a source.")
def list_sources(as_json: bool) -> None:
    """Show what is cached for each source, and what is pinned."""
    (cache := _cache()).forget_unused()
    entries = [_describe(each) for each in cache.sources() if each.files]
    if as_json:
        say_json(entries)
    elif entries:
        table(map(_row, entries), _HEADINGS)
    else:
        say("Nothing is cached.")


@command.command("pin")
@click.argument("path", type=values.FILE)
def pin(path: str) -> None:
    """Fetch PATH, a file or directory in a mount. Keep it cached, and up to date while it is mounted."""
    mount, relative = mount_table.locate(path)
    with fetch_progress() as listen:
        result = client.ask(mount, "pin", listen, path=relative)
    for failure in result["failures"]:
        warn(failure)
    if result["failed"]:
        raise Failure(f"{result['path']} is pinned, but {counted(result['failed'], 'path')} could not be fetched")
    say(f"Pinned {result['path']}: {counted(result['files'], 'file')}, {size(result['bytes'])}.")


@command.command("unpin")
@click.argument("path", type=values.FILE)
def unpin(path: str) -> None:
    """Remove the pins at and below PATH. The files stay cached until their room is needed."""
    mount, relative = mount_table.locate(path, "mount it, or drop its pins with `sandboxmount cache clear SOURCE`")
    for each in client.ask(mount, "unpin", path=relative):
        say(f"Unpinned {each}.")


@command.command("clear")
@click.argument("source", type=values.SOURCE, required=False)
@click.option("--all", "everything", is_flag=True, help="Clear the cache of every source.")
def clear(source: str | None, everything: bool) -> None:
    """Remove what is cached or pinned for SOURCE. Unsent changes and --local directories stay."""
    if everything == (source is not None):
        raise Failure("give either a source, as `sandboxmount cache list` shows it, or --all", ExitCode.USAGE)
    cache = _cache()
    chosen = cache.sources() if source is None else _matching(cache, source)
    for each in chosen:
        cache.remove(each)
    if everything:
        directories.remove_abandoned_caches()
    say(f"Cleared {size(sum(each.size for each in chosen))}.")


def _cache() -> "vfs.CacheDirectory":
    from sandboxmount.vfs import CacheDirectory

    return CacheDirectory(directories.cache())


def _matching(cache: "vfs.CacheDirectory", text: str) -> list["vfs.CachedSource"]:
    """A source with no path stands for every directory of its sandbox."""
    from sandboxmount.daemon import Source

    wanted, found = find_source(text)[1], []
    for each in cache.sources():
        names = map(Source.parse, (record.source, *record.mounted_as) if (record := each.record) else ())
        with suppress(Failure):  # Another release may have cached a source of a provider that this one lacks.
            if any(wanted in (name, Source(name.provider, name.sandbox)) for name in names):
                found.append(each)
    if not found:
        raise Failure(f"nothing is cached for {wanted}: see `sandboxmount cache list`", ExitCode.USAGE)
    return found


def _describe(cached: "vfs.CachedSource") -> dict[str, Any]:
    """The keys are public: `cache list --json` prints them."""
    record = cached.record
    return {
        "source": record.source if record else None,
        "bytes": cached.size,
        "used_at": datetime.fromtimestamp(cached.used_ns / 1e9, UTC).isoformat(timespec="seconds"),
        "pins": list(map(os.fsdecode, cached.pins.paths)),
        "pinned_bytes": cached.pins.size,
    }


def _row(entry: dict[str, Any]) -> list[str]:
    pinned = f"{size(entry['pinned_bytes'])} in {', '.join(entry['pins'])}" if entry["pins"] else ""
    return [entry["source"] or "(unreadable)", size(entry["bytes"]), entry["used_at"][:16].replace("T", " "), pinned]
