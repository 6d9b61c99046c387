"""Follows all that is below one directory."""

from sandboxmount.remote import Change, Entries, Outcome, paths
from sandboxmount.vfs.events import FileEvent, FileEventKind
from sandboxmount.vfs.feed.follower import Follower, Sources


class SubtreeFollower(Follower):
    """Our own changes are reported like any others, once the sandbox has them."""

    _renames_directories = True

    def __init__(self, sources: Sources, top: bytes) -> None:
        super().__init__(sources)
        self._follow(top, None)

    @property
    def is_ready(self) -> bool:
        """Whether every directory has had its first listing, or has been refused it."""
        return all(self._snapshots.entries(path) is not None for path in self._urgent)

    async def receive(self) -> list[FileEvent]:
        """A bounded batch, which may be empty."""
        events = await self._round()
        for event in events:
            if event.stat.is_directory and event.kind is FileEventKind.CREATED:
                self._follow(event.path, {})
            elif event.stat.is_directory and event.kind is FileEventKind.RENAMED:
                self._list_moved(event.path)
            elif event.stat.is_directory and event.kind is not FileEventKind.REMOVED:
                self.on_expired(event.path)  # It may have become readable.
        return events

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        for path in change.paths:
            self.list_soon(paths.parent(path))

    def _on_first_listing(self, directory: bytes, entries: Entries) -> None:
        super()._on_first_listing(directory, entries)
        for name, stat in entries.items():
            if stat.is_directory:
                self._follow(paths.join(directory, name), None)
