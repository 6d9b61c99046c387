"""Takes the events for what is watched, and has the child raise each."""

import errno
import logging
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from typing import NoReturn

import trio

from sandboxmount.remote import background
from sandboxmount.vfs.api import Filesystem
from sandboxmount.vfs.events import InodeEvents
from sandboxmount.wrappers.inotify.answers import ChildAnswers
from sandboxmount.wrappers.inotify.child import Child, ChildFailed
from sandboxmount.wrappers.inotify.steps import Step, steps_of
from sandboxmount.wrappers.inotify.watchers import Watched, Watchers

log = logging.getLogger(__name__)

_TRIES = 4
_FINAL_ERRORS = (errno.ENOENT, errno.EACCES, errno.EPERM)  # The file has gone again, or its mode forbids the call.
_PAUSE_AFTER_FAILURE = 1.0


class Inotify:
    """The child exists, and the sandbox is followed, only while some program watches the mount."""

    def __init__(
        self, inner: Filesystem, follow: Callable[[], AbstractContextManager[InodeEvents]], mountpoint: bytes
    ) -> None:
        self._watchers = Watchers()
        self.note_unseen_use = self._watchers.note_unseen_use
        self.fs = ChildAnswers(inner, self._watchers.note_caller)
        self.has_failed = False  # The last event could not be raised.
        self._follow = follow
        self._child = Child(self.fs, mountpoint)
        self._watched: Watched = {}
        self._turn = trio.Lock()

    @property
    def watchers(self) -> int:
        return len(self._watched)

    def paused(self) -> AbstractAsyncContextManager[None]:
        """During the block the child holds nothing open, so the mount can be unmounted."""
        return self._turn

    async def run(self, device: int) -> None:
        """A fault here ends the events, and not the mount."""
        try:
            while True:
                self._watched = await self._watchers.search_when_due(device)
                if self._watched:
                    await self._serve_watchers(device)
        except Exception:
            log.exception("inotify events are no longer raised")
            self.has_failed, self._watched = True, {}

    async def _serve_watchers(self, device: int) -> None:
        try:
            with self._follow() as events:
                async with background() as nursery:
                    nursery.start_soon(self._raise_events, events)
                    while self._watched:
                        events.watch(set().union(*self._watched.values()), self._watchers.unnoticed_for)
                        self._watched = await self._watchers.search_when_due(device)
        finally:
            await self._child.stop()

    async def _raise_events(self, events: InodeEvents) -> NoReturn:
        with suppress(ChildFailed):
            await self._child.start()
        while True:
            for event in await events.receive():
                for step in steps_of(event):
                    await self._take(step, events)

    async def _take(self, step: Step, events: InodeEvents) -> None:
        """A call fails if the kernel has cached one of its names, so each later try first has those looked up."""
        looks = [step._replace(call="look", paths=(path,)) for path in step.paths]
        for attempt in range(_TRIES):
            if attempt > 1:  # Its lookups may have met an outage.
                await events.wait_for_sandbox()
            try:
                async with self._turn:
                    for look in looks if attempt else ():
                        await self._child.call(look)
                    error = await self._child.call(step)
            except ChildFailed as failure:
                if attempt > 1:  # Neither a child that died unnoticed nor an outage explains it.
                    if not self.has_failed:
                        log.warning("an inotify event could not be raised: %s", failure)
                    self.has_failed = True
                    await trio.sleep(_PAUSE_AFTER_FAILURE)
                continue
            self.has_failed = False
            if not error or step.call == "look" or (attempt and error in _FINAL_ERRORS):
                return
        log.debug("no event was raised for %s of %s", step.call, os.fsdecode(step.paths[-1]))
