"""Which changes must keep their order."""

from sandboxmount.remote import paths
from sandboxmount.vfs.journal import JournalRow


class Footprint:
    """What one change touches."""

    __slots__ = ("above", "files", "paths")

    def __init__(self, record: JournalRow) -> None:
        self.paths = record.change.paths
        self.above = [ancestor for path in self.paths for ancestor in paths.ancestors(path)]
        self.files = [file for file in (record.file, record.replaced_file) if file]


class Claims:
    """What several changes touch. Two meet if they share a file, or a path of one is at or below the other's."""

    def __init__(self) -> None:
        self._paths: set[bytes] = set()
        self._above: set[bytes] = set()
        self._files: set[int] = set()

    def add(self, footprint: Footprint) -> None:
        self._paths.update(footprint.paths)
        self._above.update(footprint.above)
        self._files.update(footprint.files)

    def meet(self, footprint: Footprint) -> bool:
        return not (
            self._paths.isdisjoint(footprint.above)
            and self._paths.isdisjoint(footprint.paths)
            and self._above.isdisjoint(footprint.paths)
            and self._files.isdisjoint(footprint.files)
        )
