"""Which targets outside the mount may be followed. A directory of the test's stands for /usr/bin."""

import os

import pytest

from sandboxmount.wrappers.links import system_programs
from sandboxmount.wrappers.links.system_programs import is_system_program


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("bin/program", True),
        ("bin/missing", True),
        ("bin/relative", True),
        ("bin/absolute", True),
        ("bin/writable", False),
        ("bin/private", False),
        ("bin/directory", False),
        ("bin/into-home", False),
        ("bin/into-mount", False),
        ("bin/loop", False),
        ("bin/..", False),
        ("bin/../lib/program", False),
        ("lib/program", False),
        ("home/missing", False),
    ],
)
def test_what_counts(target, expected, tmp_path, monkeypatch):
    top = tmp_path.resolve()
    for name in ("bin/directory", "lib", "home", "mount"):
        (top / name).mkdir(parents=True)
    for name in ("bin/program", "bin/writable", "bin/private", "lib/program", "home/program", "mount/program"):
        (top / name).touch()
        (top / name).chmod(0o750 if "private" in name else 0o755)
    links = {"relative": "../lib/program", "absolute": top / "lib/program", "loop": "loop"}
    for name, text in {**links, "into-home": "../home/program", "into-mount": "../mount/program"}.items():
        (top / "bin" / name).symlink_to(text)
    monkeypatch.setattr(system_programs, "_DIRECTORIES", (bytes(top / "bin"), bytes(top / "home")))
    monkeypatch.setattr(system_programs, "_can_change", lambda path: path.endswith((b"/home", b"/writable")))
    assert is_system_program(bytes(top / target), bytes(top / "mount")) == expected


def test_root_can_change_every_program():
    assert is_system_program(b"/usr/bin/env", b"/mnt") == (os.getuid() != 0)
