"""One mountpoint's systemd user service: its name, its files, and `systemctl`. `status` imports this."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import platformdirs

from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import mount_table

# In a checkout, the file beside this one is a symlink to the unit in systemd/. A wheel holds its contents.
TEMPLATE = "sandboxmount@.service"
MADE_MOUNTPOINT = "MADE_MOUNTPOINT"  # A setting that says that `enable` made the directory.
_PACKAGED_COPIES = Path("/usr/lib/sandboxmount")
_PACKAGED_PROGRAM = Path("/usr/bin/sandboxmount")
_PACKAGED_TEMPLATE = Path("/usr/lib/systemd/user", TEMPLATE)
_QUESTION_SECONDS = 10


class State(NamedTuple):
    name: str  # "failed", "retrying", "starting", "stopped" or "unknown".
    advice: str


class Service:
    def __init__(self, mountpoint: Path, instance: str | None = None) -> None:
        instance = instance or directories.label(mountpoint)
        self.mountpoint = mountpoint
        self.name = TEMPLATE.replace("@", f"@{instance}")
        self.settings_file = directories.config() / f"{instance}.env"

    def settings(self) -> dict[str, str]:
        return _read(self.settings_file)

    def install(self, variables: Mapping[str, str]) -> None:
        """Nothing that a user typed goes into the unit itself, where `%`, `$` and quotes all have meanings."""
        text = "".join(f"{name}={_quoted(name, value)}\n" for name, value in variables.items())
        directories.make_private(self.settings_file.parent)
        _replace(self.settings_file, text, 0o600)
        if _is_packaged():
            _remove_own_template()
        else:
            _template_path().parent.mkdir(parents=True, exist_ok=True)
            _replace(_template_path(), Path(__file__).with_name(TEMPLATE).read_text(), 0o644)

    def uninstall(self) -> None:
        self.settings_file.unlink()
        if not every():
            _template_path().unlink(missing_ok=True)

    def is_about_to_mount(self) -> bool:
        """Ask only while it is not mounted. A killed daemon's unit is `deactivating`, and then waits to restart."""
        with contextlib.suppress(Failure):
            state = _ask("show", "--value", "--property=ActiveState", "--", self.name)
            return state.strip() in ("activating", "deactivating")
        return False

    def state(self) -> State:
        """Why it is not mounted."""
        try:
            unit = _assignments(_ask("show", "--property=ActiveState,SubState,StatusText,Result", "--", self.name))
        except Failure as failure:
            return State("unknown", f"it is enabled, but {failure}")
        start, name = f"`systemctl --user restart {shlex.quote(self.name)}`", unit.get("ActiveState")
        reason = unit.get("StatusText", "")
        if name == "inactive":
            return State("stopped", f"its service is stopped: {start} mounts it")
        if os.path.isabs(command := self.settings().get("PROGRAM", "")) and not os.path.exists(command):
            return State("failed", f"its service runs {command}, which is gone: run `sandboxmount enable` again")
        if name == "activating" and unit.get("SubState") == "start" and reason.partition(" ")[0] in ("", "Connecting"):
            try:
                reason = os.fsdecode(last_failure(self.mountpoint).read_bytes())
            except OSError:
                return State("starting", "its service is starting")
        elif not reason or unit.get("Result") not in ("success", "exit-code"):
            reason = f"its last result was {unit.get('Result')}: see `journalctl --user -u {shlex.quote(self.name)}`"
        if name == "failed":
            return State("failed", f"{reason}; its service has given up, and {start} tries again")
        if name == "active":
            return State("unknown", f"its service is running, but the mount is not here: {start} mounts it again")
        if name == "deactivating" and unit.get("Result") == "success":
            return State("stopped", "its service is stopping")
        return State("retrying", f"{reason}; its service keeps trying")


def every() -> list[Service]:
    """Those set up by hand too, whose instances have names of their own."""
    found = []
    for file in sorted(directories.config().glob("*.env")):
        if "SOURCE" in (settings := _read(file)) and os.path.isabs(settings.get("MOUNTPOINT", "")):
            path = Path(settings["MOUNTPOINT"])
            # Resolving looks at the parents, which may be in a mount that is stuck.
            found.append(Service(path if file.stem == directories.label(path) else _resolved(path), file.stem))
    return found


def at(mountpoint: Path) -> Service | None:
    return next((each for each in every() if each.mountpoint == mountpoint), None)


def unmounted() -> list[Service]:
    return [each for each in every() if not mount_table.at(each.mountpoint)]


def last_failure(mountpoint: Path) -> Path:
    """The file that holds its reason, which systemd forgets as the next try begins."""
    return directories.runtime() / f"{directories.label(mountpoint)}.failure"


def systemctl(*arguments: str, seconds: float | None = None) -> str:
    if not shutil.which("systemctl"):
        raise Failure("this machine has no systemd: mount by hand, or from /etc/fstab")
    command = ["systemctl", "--user", *arguments]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, check=False, cwd="/", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise Failure("the systemd user manager does not answer") from None
    if done.returncode:
        reason = os.fsdecode(done.stderr).strip().partition("\n")[0] or f"exit status {done.returncode}"
        raise Failure(f"`systemctl --user {arguments[0]}` failed: {reason}")
    return os.fsdecode(done.stdout)


def managers_environment() -> dict[str, str]:
    """What a service gets beside its settings. systemctl prints an unusual value as $'…', with C's escapes."""

    def plain(value: str) -> str:
        if not value.startswith("$'"):
            return value
        return os.fsdecode(os.fsencode(value[2:-1]).decode("unicode_escape").encode("latin-1"))

    return {name: plain(value) for name, value in _assignments(_ask("show-environment")).items()}


def program() -> Path:
    """The command as its installer recorded it, since the service's PATH is not the shell's."""
    import importlib.metadata

    if _is_packaged():
        return _PACKAGED_PROGRAM
    for file in importlib.metadata.files("sandboxmount") or ():
        if file.parts[-2:] == ("bin", "sandboxmount"):
            path = os.path.normpath(str(file.locate()))
            if "=" in path:  # The unit starts it through env, which would take it for a variable.
                raise Failure(f"a service cannot run {path}: install it where the path has no '='", ExitCode.USAGE)
            return Path(path)
    raise Failure("cannot find the installed sandboxmount command: install it with pip, pipx or uv")


def _is_packaged() -> bool:
    return Path(sys.prefix).parent == _PACKAGED_COPIES


def _remove_own_template() -> None:
    """One that another install wrote would shadow the package's, through every upgrade."""
    for link in _template_path().parent.glob(f"*.wants/{TEMPLATE.replace('@', '@*')}"):
        if link.resolve() == _template_path().resolve():
            link.unlink()
            link.symlink_to(_PACKAGED_TEMPLATE)
    _template_path().unlink(missing_ok=True)


def _template_path() -> Path:
    return platformdirs.user_config_path("systemd") / "user" / TEMPLATE


def _ask(*arguments: str) -> str:
    return systemctl(*arguments, seconds=_QUESTION_SECONDS)


def _assignments(text: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in text.split("\n") if "=" in line)


def _resolved(path: Path) -> Path:
    return path if mount_table.at(path) else mount_table.resolve(str(path))


def _read(path: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, UnicodeDecodeError):
        return {name.strip(): _unquoted(value.strip()) for name, value in _assignments(path.read_text("utf-8")).items()}
    return {}


def _quoted(name: str, value: str) -> str:
    if not value.isprintable():
        raise Failure(
            f"systemd cannot be given this {name}: it must be UTF-8, with no control characters", ExitCode.USAGE
        )
    return '"' + re.sub(r'["\\$`]', r"\\\g<0>", value) + '"'


def _unquoted(value: str) -> str:
    if value.startswith('"'):
        return re.sub(r'\\(["\\$`])', r"\1", value[1:-1])
    return value[1:-1] if value.startswith("'") else re.sub(r"\\(.)", r"\1", value)


def _replace(path: Path, text: str, mode: int) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        os.chmod(temporary, mode)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
