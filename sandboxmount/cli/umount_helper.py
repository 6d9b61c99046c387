"""What umount(8) runs for our mounts, where the .deb is installed.

systemd takes an fstab mount to have stopped when `umount` returns, and at shutdown goes on to stop the network.
So this delivers what is unsent first, and returns only once the daemon has ended.
"""

import contextlib
import os
import select
import subprocess
import sys
from collections.abc import Iterator

from sandboxmount.cli.output import warn
from sandboxmount.common.errors import Failure
from sandboxmount.control import client, mount_table

_EXIT_SECONDS = 30  # A mount that another namespace still has keeps its daemon.


def main(arguments: list[str]) -> int:
    """umount(8) gives the mountpoint, and then each flag as a word of its own."""
    is_hurried = not {"-l", "-f", "-N"}.isdisjoint(arguments[1:])
    mount = mount_table.at(mount_table.resolve(arguments[0])) if arguments and not is_hurried else None
    daemon = None
    if mount and sum(each.device == mount.device for each in mount_table.read()) == 1:
        try:
            with _as_user(mount.uid), client.Connection(mount) as connection:
                daemon = os.pidfd_open(connection.daemon_id())
                connection.request("sync")
                connection.result()
        except client.NoDaemon:
            pass
        except (Failure, OSError) as error:
            warn(f"{error}; any unsent changes are kept for the next mount")
    code = subprocess.run(["/bin/umount", "-i", *arguments], check=False).returncode
    if daemon is not None and code == 0:
        select.select([daemon], [], [], _EXIT_SECONDS)
    return code


@contextlib.contextmanager
def _as_user(uid: int) -> Iterator[None]:
    """A daemon answers only its own user, and fstab's `setuid=` makes that another than root."""
    before = os.getresuid()
    os.setresuid(uid, uid, -1)
    try:
        yield
    finally:
        os.setresuid(*before)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
