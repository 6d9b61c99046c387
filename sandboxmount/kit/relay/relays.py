"""Chooses a relay for each channel, and ends them all when the client closes."""

import asyncio
import time
import weakref
from collections.abc import Coroutine
from dataclasses import astuple
from typing import Any

from sandboxmount.kit._bridge import Translate
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Terminal
from sandboxmount.kit.providers.base import Backend, RemoteProcess
from sandboxmount.kit.relay.link import Link
from sandboxmount.kit.relay.relay import Relay
from sandboxmount.kit.relay.without_python import ShellProgram

_CONNECTION_PATIENCE = 120
_NO_PYTHON_SECONDS = 60  # How long a failure to start it is believed. Someone may install it.
_PORTS_LINGER = 60  # A relay keeps its sandbox awake, so it does not wait long for another connection.


class Relays:
    """One client's. A sandbox's TCP connections share a relay, and each program has its own, so no key waits."""

    def __init__(self, translate: Translate) -> None:
        self._translate = translate
        self._running: set[Relay] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._for_ports: weakref.WeakValueDictionary[str, Relay] = weakref.WeakValueDictionary()
        self._no_python_until: weakref.WeakKeyDictionary[Backend, float] = weakref.WeakKeyDictionary()

    async def start_program(
        self, backend: Backend, argv: list[str], cwd: str | None, terminal: Terminal | None, patience: float
    ) -> RemoteProcess:
        link = Link(backend, self._translate)
        if self._no_python_until.get(backend, 0) <= time.monotonic():
            request: dict[str, Any] = {"argv": argv, "cwd": cwd, "terminal": terminal and astuple(terminal)}
            request["ends_at_exit"] = bool(terminal or backend.process_ends_at_exit)
            try:
                return await self._start(Relay(link, patience=patience)).open(request)
            except SandboxError as error:
                if error.kind is not ErrorKind.UNSUPPORTED:
                    raise
                self._no_python_until[backend] = time.monotonic() + _NO_PYTHON_SECONDS
        return await ShellProgram(link, argv, cwd, terminal, patience, self._in_background).launched()

    async def connect(self, backend: Backend, port: int) -> RemoteProcess:
        relay = self._for_ports.get(backend.id)
        if relay is None or relay.is_ending:
            relay = Relay(Link(backend, self._translate), patience=_CONNECTION_PATIENCE, linger=_PORTS_LINGER)
            self._for_ports[backend.id] = self._start(relay)
        return await relay.open({"port": port})

    async def close(self) -> None:
        """The caller's deadline cancels this. A relay that has not heard of it then ends when its lease does."""
        for relay in self._running:
            relay.quit()
        await asyncio.gather(*self._tasks)

    def _start(self, relay: Relay) -> Relay:
        self._running.add(relay)
        self._in_background(relay.run()).add_done_callback(lambda _: self._running.discard(relay))
        return relay

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task
