"""What the model tests: a filesystem on a sandbox, mounted or not, that can be killed and started again."""

import contextlib
import logging.handlers
import os
import queue
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trio

from tests.harness.driver import unmounted
from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.targets import Target
from tests.model.trees import DrivenTree, RealTree

CACHE_SIZE = 1 << 20  # Small enough that the model's files push each other out.
TTL = 0.5
# Each remote in each write mode, mounted and not, with the providers taking turns.
SUBJECTS = [
    *((target, False) for target in ("daytona", "modal-writeback", "modal-nopython", "daytona-nopython-writeback")),
    *((target, True) for target in ("modal", "daytona-writeback", "daytona-nopython", "modal-nopython-writeback")),
]


@contextlib.contextmanager
def subject_on(target, *, is_mounted, timeout=100):
    target = Target.parse(target)
    extra = ["--spawn-ms=0"] if target.platform == "modal" else []
    with contextlib.ExitStack() as stack:
        backing, state = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
        box = stack.enter_context(sandbox(target.platform, backing, image=target.image, extra=extra))
        if is_mounted:
            options = [*target.options, f"--cache-size={CACHE_SIZE}", f"--ttl={TTL}"]
            yield Mounted(target, box, stack.enter_context(mounted(box, state, options, timeout=timeout)))
        else:
            yield stack.enter_context(contextlib.closing(Unmounted(target, box, state)))


class Mounted:
    restart_every = 400  # Operations. Starting a daemon takes seconds.

    def __init__(self, target, box, mount):
        self.target, self.box, self._mount = target, box, mount

    def tree(self, top):
        return RealTree(self._mount.path / top)

    def sync(self):
        root = os.open(self._mount.path, os.O_RDONLY)
        try:
            os.fsync(root)
        finally:
            os.close(root)

    def drop_caches(self, top):
        """What the kernel holds. A restart drops the rest."""
        for directory, _, names in os.walk(self._mount.path / top):
            for path in (Path(directory, name) for name in names):
                if path.is_file() and not path.is_symlink():
                    with path.open("rb") as file:
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def restart(self):
        # A bare truncation is journalled at release, which close does not wait for. This request queues behind it.
        os.statvfs(self._mount.path)
        self._mount.crash()
        self._mount.start()

    def complaints(self):
        self._mount.check_log()
        return [
            line for line in self._mount.log_text().splitlines() if "your changes are in" in line or "parked" in line
        ]


class Unmounted:
    restart_every = 150

    def __init__(self, target, box, state):
        self.target, self.box, self._state = target, box, state
        self._thread = ThreadPoolExecutor(1)
        self._log = logging.handlers.BufferingHandler(1000)
        self._log.setLevel(logging.WARNING)
        logging.getLogger("sandboxmount.vfs").addHandler(self._log)
        self._start()

    def tree(self, top):
        return DrivenTree(self._drive, self._run, top)

    def sync(self):
        self._run(self._drive.fs.sync)

    def drop_caches(self, top):
        trio.from_thread.run_sync(self._drive.fs.refresh, bytes(Path(self.box.root, top)), trio_token=self._token)

    def restart(self):
        """The journal is copied between two steps of the loop, so it is as `kill -9` would leave it."""
        live, image = self._state / "state", self._state / "image"
        self._stop(lambda: shutil.copytree(live, image))
        shutil.rmtree(live)
        image.rename(live)
        self._start()

    def complaints(self):
        return [self._log.format(record) for record in self._log.buffer]

    def close(self):
        self._stop(lambda: None)
        self._thread.shutdown()
        logging.getLogger("sandboxmount.vfs").removeHandler(self._log)

    def _run(self, call, *arguments):
        async def bounded():
            with trio.fail_after(60):
                try:
                    return await call(*arguments)
                finally:
                    self._drive.fs.check_invariants()

        return trio.from_thread.run(bounded, trio_token=self._token)

    def _start(self):
        started = queue.Queue()
        settings = {"direct": not self.target.meets("batched"), "write_back": not self.target.meets("waiting")}

        async def serve():
            with trio.CancelScope() as life:
                async with unmounted(self.box, self._state, cache_size=CACHE_SIZE, ttl=TTL, **settings) as drive:
                    started.put((drive, life, trio.lowlevel.current_trio_token()))
                    await trio.sleep_forever()

        self._serving = self._thread.submit(trio.run, serve)
        self._drive, self._life, self._token = started.get(timeout=60)

    def _stop(self, last_act):
        with contextlib.suppress(trio.RunFinishedError):  # It has failed, and its result says how.
            trio.from_thread.run_sync(lambda: (last_act(), self._life.cancel()), trio_token=self._token)
        self._serving.result(60)
