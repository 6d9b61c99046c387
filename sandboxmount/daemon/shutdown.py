"""Whether a mount has been asked to end, and whether to deliver its changes first."""

import trio

from sandboxmount import vfs


class Shutdown:
    """Signals and the `unmount` request set `requested`. The daemon then delivers, unmounts and sets `finished`."""

    def __init__(self) -> None:
        self.requested = trio.Event()
        self.finished = trio.Event()
        self.keep = False  # If set, unsent changes stay in the journal, and nothing waits for the sandbox.
        self._delivery = trio.CancelScope()

    def stop_delivering(self) -> None:
        self.keep = True
        self._delivery.cancel()

    async def deliver(self, fs: vfs.SandboxFilesystem) -> None:
        """Put what open files hold in the journal. Unless `keep` is set, wait until the sandbox has everything."""
        try:
            if not self.keep:
                with trio.CancelScope() as self._delivery:
                    await fs.sync()
        finally:  # A sync that is cut short leaves out the files whose rename was on its way.
            fs.journal_open_files()
