"""The keys and the client's config for an sshd of our own, in which it is the host `box`."""

import shlex
import subprocess

HOST = "box"


def make_keys(directory):
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / name], check=True, timeout=30)
    (directory / "known_hosts").write_text(f"{HOST} {(directory / 'host.pub').read_text()}")


def client_environment(directory, port):
    """Every other host name leads to a dead port, and none of the user's own keys is offered."""
    (directory / "config").write_text(
        f"Host {HOST}\n Port {port}\n"
        f"Host *\n HostName 127.0.0.1\n Port 9\n HostKeyAlias {HOST}\n UserKnownHostsFile {directory}/known_hosts\n"
        f" IdentityFile {directory}/user\n IdentitiesOnly yes\n IdentityAgent none\n"
    )
    return {"SANDBOXMOUNT_SSH_COMMAND": f"ssh -F {shlex.quote(str(directory / 'config'))}"}
