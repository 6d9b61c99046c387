"""Answers the requests of the history's commands, which read and change the rest themselves."""

import os
from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio

from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import describe
from sandboxmount.control.protocol import Message
from sandboxmount.daemon.attach import AttachedSandbox
from sandboxmount.daemon.requests.channel import Channel
from sandboxmount.history import HistoryError
from sandboxmount.history.history import History
from sandboxmount.history.tracker import Progress
from sandboxmount.remote import NoAnswer, background

_REPORT_SECONDS = 0.2


class HistoryRequests:
    def __init__(
        self, attached: AttachedSandbox, history: History | None, wait_for_closes: Callable[[], Awaitable[None]]
    ) -> None:
        self._fs = attached.fs
        self._optional = history
        self._wait_for_closes = wait_for_closes

    async def update(self, channel: Channel, path: str, track: bool = False, looks: bool = True) -> Message:
        """Bring the record up to date, or warn that it is not."""
        history, fs, progress = self._history, self._fs, Progress()
        top = os.path.normpath(os.path.join(fs.root, os.fsencode(path)))
        fs.note_use()
        try:
            fs.sources.cache.exclusion.require_followable(top)
            if b".git" in top[len(fs.root) :].split(b"/"):
                raise Failure("the history leaves out .git", ExitCode.USAGE)
        except OSError as error:
            raise Failure(f"{os.fsdecode(top)} has no history: {error.strerror}", ExitCode.USAGE) from error
        await self._wait_for_closes()
        try:
            await history.recorder.call(lambda _: None)
            async with background() as nursery:
                nursery.start_soon(_report, progress, channel)
                if looks:
                    await fs.sync()
                    await history.flush()
                    await history.tracker.update(top, progress, starts_tracking=track)
        except (NoAnswer, HistoryError) as error:
            if track:
                raise
            reason = describe(error) if isinstance(error, NoAnswer) else error
            await channel.send({"warning": f"{reason}, so the history lacks its latest changes"})
        await history.recorder.flush()
        directory, limits = str(history.recorder.directory), history.recorder.limits
        return {"directory": directory, "root": os.fsdecode(fs.root), "limits": limits._asdict()}

    async def restoring(self, channel: Channel, paths: list[str]) -> None:
        with self._history.restoring(set(map(os.fsencode, paths))):
            await channel.send({"ready": True})
            await channel.receive()

    @property
    def _history(self) -> History:
        if self._optional is None:
            raise Failure("this mount keeps no history, because of --temporary-cache", ExitCode.USAGE)
        return self._optional


async def _report(progress: Progress, channel: Channel) -> NoReturn:
    while True:
        await trio.sleep(_REPORT_SECONDS)
        await channel.send({"fetched": [progress.fetched, progress.missing]})
