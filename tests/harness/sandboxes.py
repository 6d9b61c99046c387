"""A sandbox for a test: a stand-in in a jail, behind a slow link.

with sandbox("daytona", backing, rtt_ms=40) as box:
    subprocess.run(["sandboxmount", box.source, mountpoint], env=os.environ | box.env)
"""

import collections
import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.harness.environment import LOOPBACK_ONLY
from tests.harness.jail import WORKSPACE, python_in_jail
from tests.harness.links import Link, slow_link
from tests.harness.servers import Server, listen, serving

IDS = {"daytona": "sbx_5Xq3mW8kTn2RbY7cLd9Fhe", "modal": "sb-01K" + "Z" * 23}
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
    """What points an SDK at this sandbox, and the other SDK nowhere."""
    link: Link | None = None
    server: Server | None = None

    @property
    def source(self):
        return f"local:{self.root}" if self.provider == "local" else f"{self.id}:{self.root}"

    def control(self, **order):
        """Give the stand-in an order (its package lists them) and return its state, `open_watches` included."""
        if self.server is None:
            raise TypeError("a local sandbox has no stand-in to control")
        return self.server.order(**order)

    def requests(self, reset=False):
        """A Counter of requests since the last reset, by route ("GET /files/info") or RPC ("TaskExecStart")."""
        return collections.Counter(self.control(reset=reset)["requests"])

    def stop(self):
        self.control(status="stopped")

    def delete(self):
        self.control(status="deleted")


@contextlib.contextmanager
def sandbox(provider, backing, rtt_ms=0, mbit=float("inf"), image="python", extra=(), sandbox_id=None):
    """Serve the directory `backing` as a sandbox. `extra` goes to the stand-in's command line.

    `image` is "python", "coreutils" (no Python), "busybox" or "bare" (no programs at all).
    The jail dies with the thread that enters this block.
    """
    backing = Path(backing).resolve()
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
        programs.mkdir()
        programs.chmod(0o755)
        sandbox_id = sandbox_id or IDS[provider]
        listener = stack.enter_context(listen())
        link = stack.enter_context(slow_link(listener.getsockname()[1], rtt_ms, mbit))
        command = [*python_in_jail(image, backing, tmp, programs), "-m", f"tests.standins.{provider}"]
        command += [f"--advertise-port={link.port}", f"--sandbox-id={sandbox_id}"]
        if provider == "modal":
            command.append(f"--spawn-ms={MODAL_SPAWN_MS}")
        server = stack.enter_context(serving([*command, *extra], listener))
        yield Sandbox(provider, sandbox_id, WORKSPACE, backing, tmp, LOOPBACK_ONLY | server.greeting, link, server)
