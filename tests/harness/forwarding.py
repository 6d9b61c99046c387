"""A running `sandboxmount forward`."""

import contextlib
import re
import subprocess


@contextlib.contextmanager
def forwarding(mount, port, local=0):
    """Gives the local port, and the process."""
    command = mount.user.command("sandboxmount", "forward", "-C", mount.path, f"{local}:{port}")
    with subprocess.Popen(command, env=mount.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline() or process.stderr.read()
            found = re.fullmatch(rf"127.0.0.1:(\d+) -> port {port} in the sandbox\n", line)
            assert found, line
            yield int(found[1]), process
        finally:
            process.kill()
