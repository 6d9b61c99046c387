"""Which ssh agent a service uses. An agent's socket often has a new path at each login."""

import contextlib
import os
import re
import subprocess
from collections.abc import Mapping

from sandboxmount.cli import service
from sandboxmount.common.errors import Failure

VARIABLE = "SSH_AUTH_SOCK"
SPARE = "SANDBOXMOUNT_SPARE_AGENT"  # The shell's temporary agent, for as long as the manager has none.
# Where ssh-agent, sshd's forwarding and editors' remote sessions put theirs.
_TEMPORARY = re.compile(r"^(/var)?/tmp/|/ssh-[^/]+/agent\.\d+$|/\.ssh/agent/|/vscode-ssh-auth")
_LIST_SECONDS = 5


def is_used_by(provider: str) -> bool:
    from sandboxmount.kit.providers.catalog import CATALOG

    return re.fullmatch(CATALOG[provider].variables, VARIABLE) is not None


def settings(shells: str | None, managers: str | None) -> dict[str, str]:
    """What `enable` stores. A setting overrides the manager's value, so only a lasting path may be one."""
    if not shells or shells == managers:
        return {}
    return {SPARE if _TEMPORARY.search(shells) else VARIABLE: shells}


def choose(environment: Mapping[str, str]) -> str | None:
    """The first that exists. Earlier releases stored a temporary path over the manager's."""
    if _is_ours(first := environment.get(VARIABLE)):
        return first
    managers = None
    with contextlib.suppress(Failure):
        managers = service.managers_environment().get(VARIABLE)
    return next(filter(_is_ours, (managers, environment.get(SPARE))), None)


def keys(agent: str | None) -> bytes:
    """Their fingerprints. Asking for them involves no server."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if agent:
            environment = os.environ | {VARIABLE: agent}
            return subprocess.run(
                ["ssh-add", "-l"], env=environment, capture_output=True, check=True, timeout=_LIST_SECONDS
            ).stdout
    return b""


def _is_ours(path: str | None) -> bool:
    """Anyone can take a path in /tmp once its agent has ended."""
    try:
        return bool(path) and os.stat(str(path)).st_uid == os.getuid()
    except OSError:
        return False
