"""No mount starts without its handlers for locks and interrupts."""

import os
import subprocess
import sys

import pytest

FAULTS = {
    "was not compiled": "import sys; sys.modules['sandboxmount.fuse.shim._shim'] = None",
    "imported too early": "import pyfuse3",
    # pyfuse3 then prefers libfuse's functions to ours, as it would if libfuse were linked into it.
    "takes no handlers": "import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_DEEPBIND)",
}


@pytest.mark.parametrize("reason", FAULTS)
def test_the_mount_and_doctor_say_why(reason, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", f"{FAULTS[reason]}\nfrom sandboxmount import cli; cli.main()", *arguments]
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=False)

    for name in ("files", "mnt"):
        (tmp_path / name).mkdir()
    mount = run(source := f"local:{tmp_path}/files", tmp_path / "mnt", "--foreground")
    [line] = mount.stderr.splitlines()
    assert mount.returncode == 2 and reason in line
    doctor = run("doctor", source)
    [failure] = [line for line in doctor.stdout.splitlines() if "FAIL" in line]
    assert doctor.returncode and reason in failure
