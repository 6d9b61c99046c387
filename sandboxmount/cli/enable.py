"""`sandboxmount enable`"""

import os
import re
from typing import TYPE_CHECKING, Any

import click

from sandboxmount.cli import mount_arguments, mountpoints, options, values
from sandboxmount.cli.output import say, warn
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import mount_table

if TYPE_CHECKING:
    from sandboxmount.daemon import MountConfig

# What the service needs of this shell's environment, beside the provider's own variables.
_COPIED_VARIABLES = frozenset(
    {"XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"}
    | {"HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"}
)


@click.command(
    "enable",
    cls=options.MountCommand,
    params=[*options.SHARED],
    short_help="Mount now and at every login, with systemd.",
)
@click.argument("source", type=values.SOURCE)
@click.argument("mountpoint", type=values.DIRECTORY, required=False)
def command(source: str, mountpoint: str | None, **given: Any) -> None:
    """Mount SOURCE now and at every login, as a systemd user service. Run it again to change the options.

    The provider's credentials are copied from the environment to a file that only you can read.
    """
    with mount_arguments.resolved(source, mountpoint, given) as (config, choices):
        # The service gets every choice as it is now, so that a later mistake in config.toml cannot fail it.
        _enable(config, choices | {"no_config": True})


def _enable(config: "MountConfig", choices: options.Choices) -> None:
    from sandboxmount.cli import service
    from sandboxmount.kit.providers.catalog import CATALOG

    unit = service.Service(config.mountpoint)
    try:
        service.systemctl("show-environment")
    except Failure as failure:
        raise Failure(f"there is no systemd user manager to ask ({failure})") from failure
    _check(config, replacing=unit.settings_file.exists())
    provider = CATALOG[config.source.provider]
    if (lapsing := provider.short_lived_variable) and os.environ.get(lapsing):
        warn(f"{lapsing} expires within hours, and the service cannot renew it: use a lasting key instead")
    mountpoints.keep(config.mountpoint)
    unit.install(
        {
            "SOURCE": str(config.source),
            "MOUNTPOINT": str(config.mountpoint),
            "OPTIONS": options.as_argument(choices),
            "PROGRAM": str(service.program()),
            **{name: value for name, value in sorted(os.environ.items()) if _is_copied(name, provider.variables)},
        }
    )
    service.systemctl("daemon-reload")
    service.systemctl("enable", unit.name)
    try:
        service.systemctl("restart", unit.name)
    except Failure as failure:
        advice = f"`journalctl --user -u {unit.name}` says why, and `sandboxmount disable` removes it"
        raise Failure(f"the service is enabled, but has not started: {advice}") from failure
    say(f"Mounted {config.source} on {config.mountpoint} as {unit.name}.")
    say(f"Its settings are in {unit.settings_file}.")


def _is_copied(name: str, providers_variables: str) -> bool:
    is_providers = re.fullmatch(providers_variables, name) is not None
    return name.isascii() and name.isidentifier() and (is_providers or name.upper() in _COPIED_VARIABLES)


def _check(config: "MountConfig", *, replacing: bool) -> None:
    """Try the mount's first steps now, so that the user sees a failure here and not only in the service's log."""
    import trio

    from sandboxmount import daemon

    async def reach() -> None:
        async with daemon.open_sandbox(config.source, config.settings.timeout) as sandbox:
            if warning := daemon.deletion_warning(sandbox):
                warn(warning)
            await daemon.ensure_running(sandbox, start=config.settings.start, timeout=config.settings.timeout)
            await daemon.probe(sandbox, config.source, config.settings)

    if not (replacing and mount_table.at(config.mountpoint)):
        daemon.check_can_mount(config)
        if warning := daemon.hidden_files_warning(config.mountpoint):
            warn(warning)
    try:
        with daemon.as_failure():
            trio.run(reach)
    except Failure as failure:
        if failure.code not in (ExitCode.UNREACHABLE, ExitCode.STOPPED):
            raise
        warn(f"{failure}; the service will keep trying")
