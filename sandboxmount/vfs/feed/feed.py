"""Hands news of the sandbox to whoever is following it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from sandboxmount.remote import Change, Connection, Outcome
from sandboxmount.vfs.feed.refresher import Refresher

F = TypeVar("F", bound=Refresher)


class Feed:
    def __init__(self, connection: Connection, renewals: Refresher) -> None:
        self._connection = connection
        self._followers = [renewals]

    @contextmanager
    def following(self, follower: F) -> Iterator[F]:
        """It gets the news during the block, and the mount is slower to sleep."""
        self._followers.append(follower)
        try:
            with self._connection.waiting_for_changes():
                yield follower
        finally:
            self._followers.remove(follower)

    def on_hint(self, path: bytes, is_about_name: bool) -> None:
        for follower in self._followers:
            follower.on_hint(path, is_about_name)

    def on_expired(self, top: bytes, *, lost_hints: bool = False) -> None:
        for follower in self._followers:
            follower.on_expired(top, lost_hints=lost_hints)

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        for follower in self._followers:
            follower.on_delivered(change, outcome)
