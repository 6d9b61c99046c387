"""Asks the provider for the sandbox's state, and measures how long it takes to answer."""

from typing import NoReturn

import trio

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, SandboxError
from sandboxmount.remote.concurrency import Signal
from sandboxmount.remote.handle import SandboxHandle, ask_state
from sandboxmount.remote.patience import Patience, Wait

_NO_ANSWER = (ErrorKind.TIMEOUT, ErrorKind.UNREACHABLE)


class Prober:
    """Every question has the longest time, even once nobody waits for it, and later ones go out beside it.

    So a slow answer is never cut off, and a question that was lost never hides the link's return. An answer that
    nobody waits for may be out of date. It only makes the next wait long enough.
    """

    def __init__(self, sandbox: SandboxHandle, patience: Patience) -> None:
        self._sandbox = sandbox
        self._patience = patience
        self._changed = Signal()
        self._wanted = 0  # Questions are numbered from 1.
        self._latest: tuple[int, kit.State | SandboxError] = 0, kit.State.RUNNING  # The newest that has ended.

    async def state(self) -> kit.State:
        """Raises SandboxError. Only a question that was asked after this call began can answer it."""
        first = self._wanted + 1
        with trio.move_on_after(self._patience.seconds(Wait.PROBE)):
            while self._latest[0] < first:
                self.ask()
                with trio.move_on_after(Wait.PROBE.seconds):
                    await self._changed.until(lambda: self._latest[0] >= first)
        number, reply = self._latest
        if number < first:
            raise SandboxError(ErrorKind.TIMEOUT, "the provider has not answered yet")
        if isinstance(reply, SandboxError):
            raise reply
        return reply

    def ask(self) -> None:
        self._wanted += 1
        self._changed.notify()

    def measure_if_in_doubt(self) -> None:
        if self._patience.is_in_doubt and self._latest[0] == self._wanted:
            self.ask()

    async def run(self) -> NoReturn:
        sent = 0
        async with trio.open_nursery() as nursery:
            while True:
                await self._changed.until(lambda: self._wanted > sent)  # noqa: B023
                sent = self._wanted
                nursery.start_soon(self._put_question, sent)
        raise AssertionError

    async def _put_question(self, number: int) -> None:
        asked_at = trio.current_time()
        reply: kit.State | SandboxError
        try:
            reply = await ask_state(self._sandbox, self._patience.longest)
        except SandboxError as error:
            reply = error
        if number < self._latest[0]:
            return
        self._latest = number, reply
        self._changed.notify()
        if not (isinstance(reply, SandboxError) and reply.kind in _NO_ANSWER):
            self._patience.note_answer(asked_at)
        if isinstance(reply, kit.State):
            self.measure_if_in_doubt()
