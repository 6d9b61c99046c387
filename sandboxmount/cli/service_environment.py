"""Which of this shell's variables a service is given."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from sandboxmount.cli import ssh_agent
from sandboxmount.control import mount_table

_FOR_ALL = "XDG_(STATE|CACHE|DATA)_HOME|SSL_CERT_(FILE|DIR)|(?i:(HTTPS?|ALL|NO)_PROXY)"
# These choose an account for the programs that a ProxyCommand runs. None of them is a secret.
_FOR_SSH = (
    "AWS_(PROFILE|(DEFAULT_)?REGION|CONFIG_FILE|SHARED_CREDENTIALS_FILE)|AZURE_CONFIG_DIR|KUBECONFIG"
    "|CLOUDSDK_(CONFIG|ACTIVE_CONFIG_NAME|CORE_PROJECT)|GOOGLE_APPLICATION_CREDENTIALS"
)
_OF_A_SESSION = re.compile(r"_|(OLD)?PWD|SHLVL|TERM|LS_COLORS|MOTD_SHOWN|(LC|SSH|XDG_SESSION)_.*")


def copied(provider: str, mountpoint: Path, from_file: Collection[str], managers: Mapping[str, str]) -> dict[str, str]:
    """`from_file` names the variables of `--env-file`, which are all copied."""
    from sandboxmount.kit.providers.catalog import CATALOG

    is_ssh = ssh_agent.is_used_by(provider)
    wanted = re.compile("|".join([CATALOG[provider].variables, _FOR_ALL, *([_FOR_SSH] if is_ssh else [])]))
    variables = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.isascii() and name.isidentifier() and (wanted.fullmatch(name) or name in from_file)
    }
    variables |= ssh_agent.settings(variables.pop(ssh_agent.VARIABLE, None), managers.get(ssh_agent.VARIABLE))
    return variables | {"PATH": _local_path(mountpoint)}


def left_out(services: Mapping[str, str]) -> list[str]:
    """The names of this shell's variables that the service lacks, or has with other values."""
    names = (name for name, value in os.environ.items() if services.get(name) != value)
    return sorted(name for name in names if name == ssh_agent.VARIABLE or not _OF_A_SESSION.fullmatch(name))


@contextlib.contextmanager
def in_force(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _local_path(mountpoint: Path) -> str:
    """A daemon must not look for programs in a sandbox, as it would with one's virtual environment active."""
    mounts = [mountpoint, *(mount.path for mount in mount_table.read())]

    def is_local(directory: str) -> bool:
        spellings = (Path(spell(directory)) for spell in (os.path.normpath, os.path.realpath))
        return os.path.isabs(directory) and not any(path.is_relative_to(top) for path in spellings for top in mounts)

    return os.pathsep.join(filter(is_local, dict.fromkeys(os.get_exec_path()))) or os.defpath
