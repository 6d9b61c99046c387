"""What every sandbox that is reached by starting commands has in common."""

from sandboxmount.kit._types import Traits
from sandboxmount.kit.providers.base import Backend, RemoteProcess, WatchSink
from sandboxmount.kit.providers.commands.files import CommandFiles
from sandboxmount.kit.providers.commands.programs import Launch, start_program
from sandboxmount.kit.providers.commands.watch import watch


class CommandBackend(Backend):
    """A subclass adds `state`, and whatever it has of a lifecycle."""

    traits = Traits(watch_confirms_start=True)
    native: object = None

    def __init__(self, sandbox_id: str, launch: Launch) -> None:
        self.id = sandbox_id
        self.files = CommandFiles(launch)
        self._launch = launch

    async def start_process(self, argv: list[str], cwd: str | None, *, stdin: bool) -> RemoteProcess:
        return await start_program(self._launch, argv, cwd, stdin=stdin)

    async def watch(self, path: str, recursive: bool, lifetime: float | None, sink: WatchSink) -> None:
        await watch(self, path, recursive, lifetime, sink)
