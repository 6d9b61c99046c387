"""A real container, in a Podman store of its own, with no network and no image to download.

`docker` is Podman too, as with Debian's podman-docker: Docker's daemon would change this machine's network.
"""

import contextlib
import os
import shutil
import subprocess

from tests.harness.jail import WORKSPACE, busybox_applets
from tests.harness.waiting import wait_for

NAME = "box"
# gVisor's inotify hears nothing of edits made outside it, as ours are. So there, only the batch script may run.
_PYTHON_WITHOUT_WATCH = 'case "$*" in *inotify_init1*) exit 127; esac; exec /usr/bin/python3 "$@"'


def _script(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


def _make_root(root, image):
    """Returns the directories of this machine that the image needs, which it gets read-only."""
    (root / "etc").mkdir(parents=True)
    for name in ("passwd", "group"):
        shutil.copy(f"/etc/{name}", root / "etc")
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    if image == "python":
        return ["/usr", "/etc/alternatives"]
    (root / "usr/bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "usr/bin")
    for applet in busybox_applets() if image == "busybox" else ["sleep"]:
        if applet != "busybox":
            (root / "usr/bin" / applet).symlink_to("busybox")
    return [path for path in ("/usr/lib", "/usr/lib64") if os.path.exists(path)]


@contextlib.contextmanager
def container(private, backing, tmp, image, *, gvisor=False):
    """Yields its short id, and the environment in which `podman` and `docker` see it and nothing else."""
    programs, runtime = private / "engines", "runc"
    if gvisor:
        runtime = private / "runsc"
        _script(runtime, f'exec runsc --root={private}/gvisor --ignore-cgroups --network=none "$@"')
    store = f"--root {private}/store --runroot {private}/run --tmpdir {private}/libpod --storage-driver vfs"
    options = f"{store} --cgroup-manager cgroupfs --events-backend none --runtime {runtime}"
    for name in ("podman", "docker"):
        _script(programs / name, f'unset CONTAINER_HOST; exec {shutil.which("podman")} {options} "$@"')

    def podman(*arguments):
        done = subprocess.run(
            [programs / "podman", *arguments], capture_output=True, text=True, timeout=90, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    volumes = [f"{path}:{path}:ro" for path in _make_root(private / "root", image)]
    volumes += [f"{backing}:{WORKSPACE}", f"{tmp}:/tmp"]
    if gvisor:
        _script(private / "root/first/python3", _PYTHON_WITHOUT_WATCH)
    run = ["run", "--detach", f"--name={NAME}", "--network=none", "--stop-timeout=0", "--env=PATH=/first:/usr/bin"]
    run += ["--http-proxy=false", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]
    run += [f"--volume={volume}" for volume in volumes]
    try:
        container_id = podman(*run, "--rootfs", private / "root", "sleep", "3600")[:12]
        yield container_id, {"PATH": f"{programs}:{os.environ['PATH']}"}
    finally:
        podman("rm", "--force", "--all", "--time=0")
        # Podman's helpers clean up after it has returned, and they write to its store.
        wait_for(
            lambda: subprocess.run(["pgrep", "-f", f"{private}/store"], capture_output=True, check=False).returncode
        )
