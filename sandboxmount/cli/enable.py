"""`sandboxmount enable`"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sandboxmount.cli import (
    env_file,
    mount_arguments,
    mountpoints,
    options,
    service,
    service_environment,
    ssh_agent,
    values,
)
from sandboxmount.cli.output import say, warn
from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import bare_mountpoint, mount_table

if TYPE_CHECKING:
    from sandboxmount.daemon import MountConfig, Source

_PASSING = (ExitCode.UNREACHABLE, ExitCode.STOPPED)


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

    The provider's credentials, PATH and all of --env-file are copied to a file that only you can read. While the
    service is down, nothing can be written to MOUNTPOINT.
    """
    with mount_arguments.resolved(source, mountpoint, given, _made_before) as (config, choices):
        # The service gets every choice as it is now, so that a later mistake in config.toml cannot fail it.
        _enable(config, choices | {"no_config": True})


def _made_before(source: "Source") -> Path | None:
    """The mountpoint that an earlier `enable` made for a source that has no name."""
    for unit in service.every():
        if unit.settings().get(service.MADE_MOUNTPOINT) and unit.settings()["SOURCE"] == str(source):
            return unit.mountpoint
    return None


def _enable(config: "MountConfig", choices: options.Choices) -> None:
    from sandboxmount.cli import under_systemd

    path = config.mountpoint
    unit = service.at(path) or service.Service(path)
    try:
        managers = service.managers_environment()
    except Failure as failure:
        raise Failure(f"there is no systemd user manager to ask ({failure})") from failure
    with service_environment.in_force(managers):
        searched = directories.config()
    if os.path.realpath(searched) != os.path.realpath(directories.config()):
        raise Failure(
            f"a service reads its settings from {searched}, and this shell uses {directories.config()}: "
            "give XDG_CONFIG_HOME the same value here and in the systemd user manager",
            ExitCode.USAGE,
        )
    copied = service_environment.copied(config.source.provider, path, env_file.loaded_names, managers)
    _check(config, managers | copied, replacing=unit.settings_file.exists())
    _warn_of_what_lapses(config, copied, managers)
    settings = {
        "SOURCE": str(config.source),
        "MOUNTPOINT": str(path),
        "OPTIONS": options.as_argument(choices),
        "PROGRAM": str(service.program()),
    }
    if mountpoints.is_made(path) or unit.settings().get(service.MADE_MOUNTPOINT):
        settings[service.MADE_MOUNTPOINT] = "yes"
    try:
        bare_mountpoint.close(path)
        unit.install(copied | settings)
    except BaseException:
        if not unit.settings_file.exists():
            bare_mountpoint.reopen(path)
        raise
    mountpoints.keep(path)
    under_systemd.forget_failures(path)
    service.systemctl("daemon-reload")
    service.systemctl("enable", "--", unit.name)
    try:
        service.systemctl("restart", "--", unit.name)
    except Failure as failure:
        advice = f"{unit.state().advice}; `sandboxmount disable` removes it"
        raise Failure(f"the service is enabled, but has not started: {advice}") from failure
    say(f"Mounted {config.source} on {path} as {unit.name}.")
    say(f"Its settings are in {unit.settings_file}.")


def _warn_of_what_lapses(config: "MountConfig", copied: Mapping[str, str], managers: Mapping[str, str]) -> None:
    from sandboxmount.kit.providers.catalog import CATALOG

    if (lapsing := CATALOG[config.source.provider].short_lived_variable) and os.environ.get(lapsing):
        warn(f"{lapsing} expires within hours, and the service cannot renew it: use a lasting key instead")
    if ssh_agent.SPARE in copied and ssh_agent.VARIABLE not in managers:
        warn(
            "this shell's ssh agent has a temporary path: if it holds the key, "
            "run `systemctl --user import-environment SSH_AUTH_SOCK` at each login"
        )


def _check(config: "MountConfig", variables: dict[str, str], *, replacing: bool) -> None:
    """Try the mount's first steps with the service's variables, so that a failure shows here and not in its log."""
    from sandboxmount import daemon

    if ssh_agent.is_used_by(config.source.provider) and (agent := ssh_agent.choose(variables)):
        variables = variables | {ssh_agent.VARIABLE: agent}
    with service_environment.in_force(variables):
        if not (replacing and mount_table.at(config.mountpoint)):
            daemon.check_can_mount(config)
            if warning := daemon.hidden_files_warning(config.mountpoint):
                warn(warning)
        failure = _try_to_reach(config)
    if failure is None:
        return
    if (missing := service_environment.left_out(variables)) and _try_to_reach(config) is None:
        advice = "put those that it needs in a file, and give that as --env-file"
        if ssh_agent.VARIABLE in missing:
            advice += "; `systemctl --user import-environment SSH_AUTH_SOCK` gives it this shell's agent"
        raise Failure(
            f"it works in this shell, but not as a service ({failure}), which lacks {', '.join(missing)}: {advice}",
            ExitCode.USAGE,
        )
    if failure.code not in _PASSING:
        raise failure
    warn(f"{failure}; the service will keep trying")


def _try_to_reach(config: "MountConfig") -> Failure | None:
    import trio

    from sandboxmount import daemon

    async def reach() -> None:
        async with daemon.open_sandbox(config.source, config.settings.timeout) as sandbox:
            await daemon.ensure_running(sandbox, start=config.settings.start, timeout=config.settings.timeout)
            await daemon.probe(sandbox, config.source, config.settings)
            if warning := daemon.deletion_warning(sandbox):
                warn(warning)

    try:
        with daemon.as_failure():
            trio.run(reach)
    except Failure as failure:
        return failure
    return None
