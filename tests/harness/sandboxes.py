"""A sandbox for a test: a stand-in or an sshd in a jail, behind a slow link; or a container; or this machine.

with sandbox("daytona", backing, rtt_ms=40) as box:
    subprocess.run(["sandboxmount", box.source, mountpoint], env=os.environ | box.env)
"""

import collections
import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.harness import containers, ssh
from tests.harness.environment import LOOPBACK_ONLY, one_authority
from tests.harness.jail import HIDDEN, WORKSPACE, python_in_jail
from tests.harness.links import Link, slow_link
from tests.harness.servers import Server, listen, serving

IDS = {
    "daytona": "sbx_5Xq3mW8kTn2RbY7cLd9Fhe",
    "daytona0": "7f3c1a52-9b0e-4d6a-8c21-5e4f0b7d9a13",
    "e2b": "i7k2m9q4x1c8v5b3n6z0a",
    "modal": "sb-01K" + "Z" * 23,
    "ssh": ssh.HOST,
}
SERVERS = {"daytona": "daytona", "daytona0": "daytona_v0", "e2b": "e2b", "modal": "modal", "ssh": "sshd"}
CONTAINERS = {"docker": "docker", "podman": "podman", "gvisor": "podman"}  # Each with its provider.
MODAL_SPAWN_MS = 10  # Starting a process on Modal is not free; the true figure is unknown.


@dataclass(frozen=True)
class Sandbox:
    provider: str
    id: str
    root: str
    """The path of `backing` inside the sandbox."""
    backing: Path
    tmp: Path
    """The sandbox's /tmp. On `local` it is only the TMPDIR of processes that are given `env`."""
    env: dict[str, str]
    """What points an SDK at this sandbox, and the other SDKs nowhere."""
    link: Link | None = None
    server: Server | None = None

    @property
    def source(self):
        return f"local:{self.root}" if self.provider == "local" else f"{self.address}:{self.root}"

    @property
    def address(self):
        """The source for the whole sandbox."""
        return self.id if self.provider in ("daytona", "modal") else f"{self.provider}:{self.id}"

    def control(self, **order):
        """Give the stand-in an order (its package lists them) and return its state, `open_watches` included."""
        if self.server is None:
            raise TypeError("this sandbox has no stand-in to control")
        return self.server.order(**order)

    def requests(self, reset=False):
        """A Counter of requests since the last reset, by route ("GET /files/info") or RPC ("TaskExecStart")."""
        return collections.Counter(self.control(reset=reset)["requests"])

    def stop(self):
        self.control(status="stopped")

    def delete(self):
        self.control(status="deleted")


def provider_of(platform):
    """A platform is a provider, "daytona0" for Daytona 0.x, or "gvisor" for a container under gVisor."""
    return CONTAINERS.get(platform, platform.removesuffix("0"))


@contextlib.contextmanager
def sandbox(platform, backing, rtt_ms=0, mbit=float("inf"), image="python", extra=(), sandbox_id=None):
    """Serve the directory `backing` as a sandbox. `extra` goes to the stand-in's command line.

    `image` is "python", "coreutils" (no Python), "busybox" or "bare" (no programs at all).
    The jail dies with the thread that enters this block.
    """
    backing, provider = Path(backing).resolve(), provider_of(platform)
    with contextlib.ExitStack() as stack:
        private = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sandbox-")))
        tmp, programs = private / "tmp", private / "bin"
        tmp.mkdir()
        tmp.chmod(0o1777)
        if provider == "local":
            if image != "python" or extra:
                raise ValueError("a local sandbox is this machine: it has no image or stand-in to set up")
            yield Sandbox(provider, "local", str(backing), backing, tmp, {**LOOPBACK_ONLY, "TMPDIR": str(tmp)})
            return
        if platform in CONTAINERS:
            started = containers.container(private, backing, tmp, image, gvisor=platform == "gvisor")
            container_id, env = stack.enter_context(started)
            yield Sandbox(provider, container_id, WORKSPACE, backing, tmp, LOOPBACK_ONLY | env)
            return
        programs.mkdir()
        programs.chmod(0o755)
        sandbox_id = sandbox_id or IDS[platform]
        listener = stack.enter_context(listen())
        link = stack.enter_context(slow_link(listener.getsockname()[1], rtt_ms, mbit))
        env, shared, options = LOOPBACK_ONLY, [], [f"--advertise-port={link.port}", f"--sandbox-id={sandbox_id}"]
        if platform == "modal":
            options.append(f"--spawn-ms={MODAL_SPAWN_MS}")
        if platform == "e2b":
            env = env | one_authority(private)
        if platform == "ssh":
            (keys := private / "keys").mkdir()
            ssh.make_keys(keys)
            env, shared = env | ssh.client_environment(keys, link.port), [keys]
            options.append(f"--keys={HIDDEN}/keys")
        command = [*python_in_jail(image, backing, tmp, programs, shared), "-m", f"tests.standins.{SERVERS[platform]}"]
        server = stack.enter_context(serving([*command, *options, *extra], listener))
        yield Sandbox(provider, sandbox_id, WORKSPACE, backing, tmp, env | server.greeting, link, server)
