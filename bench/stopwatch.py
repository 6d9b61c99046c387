"""What a workload is handed: where to work, and how to be timed."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Run:
    """`result` gets `seconds` (until the program returns) and, for a write, `landed` (until the bytes arrive)."""

    mount: Path
    backing: Path
    scratch: Path
    cap_s: float
    result: dict[str, float] = field(default_factory=dict)
    started: float = 0.0

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        self.started = time.monotonic()
        yield
        self.result["seconds"] = time.monotonic() - self.started

    def wait_until(self, condition: Callable[[], bool], interval_s: float = 0.005) -> None:
        while not condition():
            if time.monotonic() - self.started > self.cap_s:
                raise TimeoutError
            time.sleep(interval_s)

    def await_landed(self, files: dict[Path, bytes]) -> None:
        """Wait until `files` are in the backing directory. The last comparison is not timed."""

        def landed(path: Path, data: bytes) -> bool:
            self.result["landed"] = time.monotonic() - self.started
            try:
                return path.stat().st_size == len(data) and path.read_bytes() == data
            except FileNotFoundError:
                return False

        for name, data in files.items():
            self.wait_until(functools.partial(landed, self.backing / name, data))
