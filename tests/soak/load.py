"""Many clients on one mount, while the link is reset and the sandbox's files churn."""

import contextlib
import os
import re
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.targets import Target
from tests.soak.clients import SHARED_LOG, Agent, Client

MIB = 1 << 20
SAMPLES = 120
AGENT_PAUSE = 0.05


class Usage(NamedTuple):
    memory: int
    descriptors: int
    local_disk: int
    sandbox_tmp: int


# What may be in flight at one moment and not at another.
SLACK = Usage(16 * MIB, 32, 16 * MIB, 16 * MIB)


class Report(NamedTuple):
    steps: int
    resets: int
    thirds: list[Usage]  # The peaks in each third of the run.

    def still_growing(self):
        _, middle, last = self.thirds
        figures = zip(Usage._fields, middle, last, SLACK, strict=True)
        return [name for name, before, after, slack in figures if after > 1.1 * before + slack]


def run_load(target, *, clients, seconds, reset_every):
    """Raises if a call fails or a byte is lost."""
    target = Target.parse(target)
    with contextlib.ExitStack() as stack:
        backing, state = (Path(stack.enter_context(TemporaryDirectory())) for _ in range(2))
        box = stack.enter_context(sandbox(target.platform, backing, rtt_ms=10, image=target.image))
        agent = Agent(backing)
        options = [*target.options, "--cache-size=32M", "--history-size=32M"]
        mount = stack.enter_context(mounted(box, state, options, timeout=seconds + 200))
        users = [Client(mount.path, f"client{number}") for number in range(clients)]
        samples, resets = [], []
        chores = [(user.step, 0) for user in users] + [
            (agent.step, AGENT_PAUSE),
            (lambda: resets.append(box.link.reset()), reset_every),
            (lambda: samples.append(_usage(mount)), seconds / SAMPLES),
        ]
        _repeat_all(chores, seconds)
        synced = mount.cli("sync", mount.path)
        assert synced.returncode == 0, synced.stderr
        _check_nothing_lost(backing, users, agent)
    third = len(samples) // 3
    peaks = [Usage(*map(max, zip(*samples[at : at + third], strict=True))) for at in (0, third, len(samples) - third)]
    return Report(sum(user.steps for user in users), len(resets), peaks)


def _repeat_all(chores, seconds):
    over = threading.Event()

    def repeat(chore, pause):
        while not over.wait(pause):
            chore()

    with ThreadPoolExecutor(len(chores)) as pool:
        running = [pool.submit(repeat, *chore) for chore in chores]
        wait(running, seconds, FIRST_EXCEPTION)
        over.set()
        for each in running:
            each.result()


def _check_nothing_lost(backing, users, agent):
    for user in users:
        assert {path.name: path.read_bytes() for path in (backing / user.name).iterdir()} == user.files, user.name
    lines = (backing / SHARED_LOG).read_text().splitlines()
    assert len(lines) == sum(len(each.lines) for each in (agent, *users))
    for each in (agent, *users):
        assert [line for line in lines if line.startswith(f"{each.name} ")] == each.lines, each.name


def _usage(mount):
    process = Path(f"/proc/{mount.daemon.pid}")
    memory = int(re.search(r"VmRSS:\s+(\d+) kB", (process / "status").read_text())[1]) * 1024
    local = _disk_use(mount.state / "cache") + _disk_use(mount.state / "state")
    return Usage(memory, len(os.listdir(process / "fd")), local, _disk_use(mount.box.tmp))


def _disk_use(top):
    total = 0
    for directory, _, names in os.walk(top):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(os.path.join(directory, name)).st_blocks * 512
    return total
