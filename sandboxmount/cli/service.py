"""One mountpoint's systemd user service: its name, its files, and `systemctl`."""

import importlib.metadata
import importlib.resources
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure

# In a checkout, the file beside this one is a symlink to the unit in systemd/. A wheel holds its contents.
TEMPLATE = "sandboxmount@.service"


class Service:
    def __init__(self, mountpoint: Path) -> None:
        instance = directories.label(mountpoint)
        self.name = TEMPLATE.replace("@", f"@{instance}")
        self.settings_file = directories.config() / f"{instance}.env"

    def install(self, variables: Mapping[str, str]) -> None:
        """Nothing that a user typed goes into the unit itself, where `%`, `$` and quotes all have meanings."""
        text = "".join(f"{name}={_quoted(name, value)}\n" for name, value in variables.items())
        directories.make_private(self.settings_file.parent)
        _replace(self.settings_file, text, 0o600)
        _template_path().parent.mkdir(parents=True, exist_ok=True)
        _replace(_template_path(), _template(), 0o644)

    def uninstall(self) -> None:
        self.settings_file.unlink()
        if not any(self.settings_file.parent.glob("*.env")):
            _template_path().unlink(missing_ok=True)


def systemctl(*arguments: str) -> None:
    if not shutil.which("systemctl"):
        raise Failure("this machine has no systemd: mount by hand, or from /etc/fstab")
    command = ["systemctl", "--user", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False, cwd="/")
    if done.returncode:
        reason = os.fsdecode(done.stderr).strip().partition("\n")[0] or f"exit status {done.returncode}"
        raise Failure(f"`{' '.join(command)}` failed: {reason}")


def program() -> Path:
    """The command as its installer recorded it, since the service's PATH is not the shell's."""
    for file in importlib.metadata.files("sandboxmount") or ():
        if file.parts[-2:] == ("bin", "sandboxmount"):
            return Path(os.path.normpath(str(file.locate())))
    raise Failure("cannot find the installed sandboxmount command: install it with pip, pipx or uv")


def _template_path() -> Path:
    return platformdirs.user_config_path("systemd") / "user" / TEMPLATE


def _template() -> str:
    return (importlib.resources.files("sandboxmount.cli") / TEMPLATE).read_text()


def _quoted(name: str, value: str) -> str:
    if not value.isprintable():
        raise Failure(
            f"systemd cannot be given this {name}: it must be UTF-8, with no control characters", ExitCode.USAGE
        )
    return '"' + re.sub(r'["\\$`]', r"\\\g<0>", value) + '"'


def _replace(path: Path, text: str, mode: int) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        os.chmod(temporary, mode)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
