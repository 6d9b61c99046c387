"""Starts the child, and gives it one call at a time."""

import json
import logging
import subprocess

import trio

from sandboxmount import bundle
from sandboxmount.wrappers.inotify import script
from sandboxmount.wrappers.inotify.answers import ChildAnswers
from sandboxmount.wrappers.inotify.steps import SECRET, Step

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 5.0
_EXIT_SECONDS = 2.0


class ChildFailed(Exception):
    """The message is one line for the log."""


class Child:
    """A child that has died is started again for the next call."""

    def __init__(self, answers: ChildAnswers, mountpoint: bytes) -> None:
        self._answers = answers
        self._mountpoint = mountpoint
        self._process: trio.Process | None = None

    async def start(self) -> trio.Process:
        if self._process is None:
            command, env = bundle.child(script)
            pipe = subprocess.PIPE
            try:
                # In a session of its own, it does not get the Ctrl-C that is meant for the daemon.
                process = await trio.lowlevel.open_process(
                    command, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
                )
            except OSError as error:
                raise ChildFailed(f"its process cannot be started: {error}") from error
            self._process = process
            self._answers.children.add(process.pid)
            await self._send(process, self._mountpoint, SECRET)
        return self._process

    async def call(self, step: Step) -> int:
        """Returns the call's errno, or 0."""
        reply = b""
        try:
            with trio.move_on_after(_ANSWER_SECONDS):
                process = await self.start()
                assert process.stdout is not None
                self._answers.expect(step)
                await self._send(process, step.call.encode(), *step.paths)
                reply = bytes(await process.stdout.receive_some())
        finally:
            self._answers.expect(None)
            if not reply:
                await self.stop()
        if not reply:
            raise ChildFailed("its process has died or does not answer")
        if int(reply) == script.NOT_OUR_MOUNT:
            raise ChildFailed("the mount is no longer at its mountpoint, or Linux is older than 5.8")
        return int(reply)

    async def stop(self) -> None:
        if (process := self._process) is None:
            return
        self._process = None
        process.kill()
        with trio.move_on_after(_EXIT_SECONDS, shield=True):
            for pipe in filter(None, (process.stdin, process.stdout)):
                await pipe.aclose()
            await process.wait()
            # Only now, since a killed process can still have a request on its way, which must not pass for a user's.
            self._answers.children.remove(process.pid)

    async def _send(self, process: trio.Process, *words: bytes) -> None:
        assert process.stdin is not None
        try:
            await process.stdin.send_all(json.dumps([word.decode("latin-1") for word in words]).encode() + b"\n")
        except trio.BrokenResourceError:
            log.debug("the process that raises events has died")
