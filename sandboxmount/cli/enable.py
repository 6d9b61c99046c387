"""`sandboxmount enable`"""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from sandboxmount.cli import env_file, options, values
from sandboxmount.cli.output import say, warn
from sandboxmount.daemon import mount_table
from sandboxmount.daemon.errors import ExitCode, Failure
from sandboxmount.daemon.source import LOCAL, Source

if TYPE_CHECKING:
    from sandboxmount.daemon.plan import Plan

# What the service needs of this shell's environment, beside the provider's own variables.
_CARRIED = frozenset(
    {"XDG_STATE_HOME", "XDG_CACHE_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"}
    | {"HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"}
)


@click.command("enable", params=[*options.SHARED], short_help="Mount now and at every login, with systemd.")
@click.argument("source")
@click.argument("mountpoint", type=values.DIRECTORY)
def command(source: str, mountpoint: str, **given: Any) -> None:
    """Mount SOURCE now and at every login, as a systemd user service. Run it again to change the options.

    The provider's credentials are copied from the environment to a file that only you can read.
    """
    from sandboxmount.cli import service

    choices = options.choose(**given)
    env_file.load(choices.pop("env_file", None))
    plan = options.make_plan(Source.parse(source), mountpoint, choices)
    unit = service.Service(plan.mountpoint)
    try:
        service.systemctl("show-environment")
    except Failure as failure:
        raise Failure(f"there is no systemd user manager to ask ({failure})") from failure
    _check(plan, replacing=unit.settings_file.exists())
    unit.install(
        {
            "SOURCE": str(plan.source),
            "MOUNTPOINT": str(plan.mountpoint),
            "OPTIONS": options.spell(choices),
            "PROGRAM": str(service.program()),
            **{name: value for name, value in sorted(os.environ.items()) if _is_carried(name, plan.source)},
        }
    )
    service.systemctl("daemon-reload")
    service.systemctl("enable", unit.name)
    try:
        service.systemctl("restart", unit.name)
    except Failure as failure:
        advice = f"`journalctl --user -u {unit.name}` says why, and `sandboxmount disable` removes it"
        raise Failure(f"the service is enabled, but has not started: {advice}") from failure
    say(f"Mounted {plan.source} on {plan.mountpoint} as {unit.name}.")
    say(f"Its settings are in {unit.settings_file}.")


def _is_carried(name: str, source: Source) -> bool:
    is_providers = source.provider != LOCAL and name.startswith(f"{source.provider.upper()}_")
    return name.isascii() and name.isidentifier() and (is_providers or name.upper() in _CARRIED)


def _check(plan: "Plan", *, replacing: bool) -> None:
    """Find here, where the user is looking, what would otherwise fail in the service's log."""
    import trio

    from sandboxmount.daemon import connect, preflight

    async def reach() -> None:
        async with connect.open_sandbox(plan.source, plan.settings.timeout) as sandbox:
            if warning := connect.deletion_warning(sandbox):
                warn(warning)
            await connect.ensure_running(sandbox, start=plan.settings.start, timeout=plan.settings.timeout)
            async with connect.open_filesystem(sandbox, plan.source.path, replace(plan.settings, read_only=True), None):
                pass

    if not (replacing and mount_table.at(plan.mountpoint)):
        preflight.check(plan)
    try:
        with connect.as_failure():
            trio.run(reach)
    except Failure as failure:
        if failure.code not in (ExitCode.UNREACHABLE, ExitCode.STOPPED):
            raise
        warn(f"{failure}; the service will keep trying")
