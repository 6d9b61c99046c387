"""A path in a mount, with that mount's history."""

import os
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from time import time_ns

import click
import humanfriendly

from sandboxmount.cli.output import fetch_progress, warn
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import counted
from sandboxmount.control import client, mount_table
from sandboxmount.history.files import Files
from sandboxmount.history.limits import Limits
from sandboxmount.history.records import CHECKPOINT, DAMAGE, DIRECTORY, FILE, Mark, within
from sandboxmount.history.store import Store

WHEN = "A checkpoint's name, a time ago such as 10m, or a time such as 14:30 or '2030-01-31 14:30'."
_MOST_NAMED = 20


class Place:
    """Making one brings the history up to date at and below the path, unless `looks` is false."""

    def __init__(self, text: str, *, track: bool = False, looks: bool = True, whole_mount: bool = False) -> None:
        self.mount, relative = mount_table.locate_name(text)
        relative = "." if whole_mount else relative
        if track:
            self._refuse_links(relative, "")
        with fetch_progress() as listen:
            found = client.ask(self.mount, "history", listen, path=relative, track=track, looks=looks)
        self.root = os.fsencode(found["root"])
        self.path = self._in_sandbox(relative)
        self.files = Files(self.mount.path, self._in_sandbox(str(self.mount.root).lstrip("/")))
        self.limits = Limits(**found["limits"])
        self.store = Store(Path(found["directory"]))
        self.timeline = self.store.load()
        if not (self.timeline.latest(self.path) or self.path in self.timeline.children):
            self._refuse_links(*os.path.split(relative))
        if damaged := sum(mark.kind == DAMAGE for _, mark in self.timeline.marks):
            warn(f"the history has {counted(damaged, 'damaged record')}, so a few versions may be missing")

    def __str__(self) -> str:
        return self.files.shown(self.path)

    def checkpoints(self) -> list[tuple[int, Mark]]:
        """Newest first. One that `track` made for a directory inside this one says nothing of the rest."""
        marks = reversed(self.timeline.marks)
        return [(at, mark) for at, mark in marks if mark.kind == CHECKPOINT and within(self.path, mark.path)]

    def repository(self) -> bytes | None:
        path = self.path
        while self.files.look(os.path.join(path, b".git"), 0)[0].kind not in (DIRECTORY, FILE):
            if self.files.relative(path) == b".":
                return None
            path = os.path.dirname(path)
        return path

    def overlaps(self, top: bytes) -> bool:
        return within(self.path, top) or within(top, self.path)

    def moment(self, when: str) -> int:
        for moment, mark in reversed(self.timeline.marks):
            if mark.name and mark.name == when.strip():
                return moment
        if (at_ns := parse_time(when)) is None:
            forms = "a time ago such as 10m, or a time such as 14:30"
            raise Failure(f"'{when}' is not a checkpoint that `sandboxmount history` shows, {forms}", ExitCode.USAGE)
        if at_ns > time_ns() + 2 * 10**9:
            raise Failure(f"'{when}' is in the future: give its date too, as in '2030-01-31 14:30'", ExitCode.USAGE)
        return self.timeline.moment_at(at_ns)

    def warn_of(self, problems: Mapping[bytes, str], what: str) -> None:
        for path, reason in islice(sorted(problems.items()), _MOST_NAMED):
            warn(f"{self.files.shown(path)} {what}: {reason}")
        if len(problems) > _MOST_NAMED:
            warn(f"and so for {len(problems) - _MOST_NAMED:,} more")

    def _refuse_links(self, directory: str, name: str) -> None:
        typed = self.mount.path / os.path.relpath(Path("/", directory), self.mount.root)
        if typed.is_relative_to(self.mount.path) and (real := Path(os.path.realpath(typed))) != typed and directory:
            advice = f"the history knows it as {real / name}"
            raise Failure(f"{typed / name} is reached through a link: {advice}", ExitCode.USAGE)

    def _in_sandbox(self, relative: str) -> bytes:
        return os.path.normpath(os.path.join(self.root, os.fsencode(relative)))


def parse_time(text: str) -> int | None:
    """In nanoseconds. A time counts up to its end, so that it includes the version that `history` shows with it."""
    text = text.strip().removesuffix(" ago")
    try:
        if ":" not in text and "-" not in text:
            return None if text.isdecimal() else time_ns() - int(humanfriendly.parse_timespan(text) * 1e9)
        is_today = "-" not in text[:5]
        at = (
            datetime.combine(date.today(), time.fromisoformat(text.zfill(5)))
            if is_today
            else datetime.fromisoformat(text)
        )
        return int((at + timedelta(seconds=0.001 if "." in text else 1)).timestamp() * 1e9) - 1
    except (humanfriendly.InvalidTimespan, OverflowError, ValueError):
        return None


def confirm(question: str, *, yes: bool, refusal: str) -> None:
    if not (yes or os.isatty(0)):
        raise Failure(f"{refusal}: confirm on a terminal, or add --yes", ExitCode.USAGE)
    if not (yes or click.confirm(question)):
        raise Failure(refusal)
