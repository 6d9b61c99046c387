"""How a mount's end was asked for, and how far it has got."""

import trio

from sandboxmount import vfs


class Ending:
    def __init__(self) -> None:
        self.asked = trio.Event()
        self.keep = False  # Leave unsent changes in the journal, and do not wait for the sandbox.
        self.finished = trio.Event()
        self._delivery = trio.CancelScope()

    def hurry(self) -> None:
        self.keep = True
        self._delivery.cancel()

    async def deliver(self, fs: vfs.Filesystem) -> None:
        if self.keep:
            fs.enqueue_dirty()
        else:
            with trio.CancelScope() as self._delivery:
                await fs.sync()
