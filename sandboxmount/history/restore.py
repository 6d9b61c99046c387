"""Changes files through the mount, as any program does, once the history has what they held.

This process reads each file before it replaces it. So if the sandbox changes one in between, the mount keeps a copy.
"""

import errno
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from sandboxmount.history import HistoryError
from sandboxmount.history.files import Files
from sandboxmount.history.limits import Limits
from sandboxmount.history.records import ABSENT, DIRECTORY, FILE, KEPT, LINK, UNDO, Mark, Version, within
from sandboxmount.history.store import Store
from sandboxmount.vfs.link_rule import is_placeholder

_THREADS = 16  # Each call waits for the sandbox.


class Step(NamedTuple):
    current: Version
    current_data: bytes | None
    wanted: Version
    data: bytes


class Restore:
    def __init__(self, store: Store, files: Files, limits: Limits) -> None:
        self.steps: list[Step] = []  # Parents first.
        self.left_alone: dict[bytes, str] = {}  # With the reasons.
        self._store = store
        self._files = files
        self._limits = limits

    def plan(self, versions: Iterable[Version]) -> None:
        """Raises HistoryError if it would replace more than the history can keep."""
        wanted, size = sorted(versions, key=lambda version: version.path), 0
        pool = ThreadPoolExecutor(_THREADS)
        try:
            for version, (current, current_data) in zip(
                wanted, pool.map(self.look, (each.path for each in wanted)), strict=True
            ):
                if current.state == version.state:
                    continue
                data = self._store.read(version) if version.has_contents else b""
                if data is None:
                    self.left_alone[version.path] = f"that version is not kept: {self._store.why_missing(version)}"
                elif current.problem:
                    self.left_alone[version.path] = f"what it holds now cannot be kept: {current.problem}"
                else:
                    self.steps.append(Step(current, current_data, version, data))
                if (size := size + len(current_data or b"")) > self._limits.size // 2:
                    raise HistoryError("it would replace more than half of --history-size: restore less at a time")
        finally:
            pool.shutdown(cancel_futures=True)

    def look(self, path: bytes) -> tuple[Version, bytes | None]:
        """The mount may not show a link's target as it is stored."""
        current, data = self._files.look(path, self._limits.file_size)
        if current.kind == LINK and (last := self._store.timeline.latest(path)) and last.kind == LINK and last.stamp:
            current, data = last, self._store.read(last)
        if current.kind == LINK and (data is None or is_placeholder(data)):
            return current._replace(problem="it is a link that leads out of the mount"), None
        return current, data

    def keep(self, top: bytes) -> str:
        """Returns the name of the moment before the restore."""
        with self._store.writing() as timeline:
            for step in self.steps:
                self._store.add(step.current._replace(role=KEPT, time_ns=0), step.current_data)
            name = timeline.new_name("before-restore")
            self._store.add(Mark(UNDO, top, name=name))
        return name

    def apply(self) -> None:
        removals = [step for step in self.steps if step.current.exists and not _is_in_place(step)]
        self._each(
            lambda step: self._files.remove(step.current), (step for step in removals if step.current.has_contents)
        )
        for step in reversed([step for step in removals if step.current.kind == DIRECTORY]):
            with self._noting_failure(step):
                self._files.remove(step.current)
        new = [step for step in self.steps if step.wanted.kind == DIRECTORY != step.current.kind]
        for _, level in itertools.groupby(sorted(new, key=_depth), _depth):
            self._each(self._put, level)
        self._each(self._put, (step for step in self.steps if step.wanted.has_contents))
        for step in reversed([step for step in self.steps if step.wanted.kind == DIRECTORY]):
            self._each(lambda step: self._files.set_mode(step.wanted), [step])

    def _put(self, step: Step) -> None:
        if not _is_in_place(step):
            self._files.make(step.wanted, step.data)
        elif step.data == step.current_data:
            self._files.set_mode(step.wanted)
        else:
            self._files.overwrite(step.wanted, step.data)

    def _each(self, act: Callable[[Step], None], steps: Iterable[Step]) -> None:
        def attempt(step: Step) -> None:
            if not any(within(step.wanted.path, path) for path in failed):
                with self._noting_failure(step):
                    act(step)

        failed = list(self.left_alone)
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(attempt, steps))

    @contextmanager
    def _noting_failure(self, step: Step) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # A directory stays if it holds ignored files, as it does with git.
            if not (error.errno == errno.ENOTEMPTY and step.wanted.kind == ABSENT):
                is_blocked = error.errno in (errno.ENOTDIR, errno.ELOOP)
                self.left_alone[step.wanted.path] = (
                    "a link or a file is in its way" if is_blocked else error.strerror or ""
                )


def _is_in_place(step: Step) -> bool:
    return step.current.kind == step.wanted.kind and step.wanted.kind in (FILE, DIRECTORY)


def _depth(step: Step) -> int:
    return step.wanted.path.count(b"/")
