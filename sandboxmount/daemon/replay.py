"""Delivers a journal's changes with no mount."""

from sandboxmount import vfs
from sandboxmount.daemon import connect, directories
from sandboxmount.daemon.source import Source


async def retry(origin: vfs.Origin, numbers: list[int]) -> None:
    """The changes are queued first, so the next mount delivers them even if the sandbox cannot be reached now."""
    source, settings = Source(origin.provider, origin.sandbox_id, origin.root), vfs.Settings()
    with vfs.Journal.open(directories.state(), origin) as journal:
        journal.retry(numbers)
        async with connect.open_sandbox(source, settings.timeout) as sandbox:
            await connect.ensure_running(sandbox, start=False, timeout=settings.timeout)
            async with connect.open_filesystem(sandbox, origin.root, settings, journal) as fs:
                await fs.sync()
