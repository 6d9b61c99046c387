"""Hands news of the sandbox to whoever is following it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sandboxmount.remote import Change, Connection, Outcome
from sandboxmount.vfs.feed.follower import Follower

F = TypeVar("F", bound=Follower)


class Feed:
    def __init__(self, connection: Connection, hint_pins: Callable[[bytes], None]) -> None:
        self._hint_pins = hint_pins
        self._connection = connection
        self._followers: list[Follower] = []

    @contextmanager
    def following(self, follower: F) -> Iterator[F]:
        self._followers.append(follower)
        try:
            with self._connection.waiting_for_changes():
                yield follower
        finally:
            self._followers.remove(follower)

    def on_hint(self, path: bytes, is_about_name: bool) -> None:
        self._hint_pins(path)
        for follower in self._followers:
            follower.on_hint(path, is_about_name)

    def on_expired(self, top: bytes, *, lost_hints: bool = False) -> None:
        for follower in self._followers:
            follower.on_expired(top, lost_hints=lost_hints)

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        for follower in self._followers:
            follower.on_delivered(change, outcome)
