"""`sandboxmount doctor`"""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sandboxmount.cli import env_file, mount_arguments, options, service, values
from sandboxmount.cli.output import say
from sandboxmount.common.errors import ExitCode, Failure

if TYPE_CHECKING:
    from sandboxmount.daemon import Source

_SHORTEST_SECRET = 4
_URL = re.compile(r"\b[a-z][a-z0-9+]*://[^\s)]+")


@click.command("doctor", params=[options.ENV_FILE], short_help="Check this machine and a sandbox, and say what to fix.")
@click.argument("source", type=values.SOURCE, required=False)
def command(source: str | None, **given: Any) -> int:
    """Check FUSE and credentials. With SOURCE, also time the sandbox and try its files, tools and watch.

    The checks use a new directory in the sandbox's /tmp, and remove it. The report hides credentials,
    ids and URLs, so it can go into a bug report.
    """
    env_file.load(given["env_file"])

    import trio

    from sandboxmount.cli import doctor_checks

    parsed = None if source is None else mount_arguments.find_source(source)[1]
    os.chdir("/")  # An SDK may read settings from the working directory, which may be a sandbox's.
    verdicts = set()

    def report(verdict: doctor_checks.Verdict, subject: str, text: str) -> None:
        verdicts.add(verdict)
        say(f"{verdict:<5} {subject:<12} {redact(text, parsed)}")

    trio.run(doctor_checks.run_all, parsed, report)
    for unit in service.unmounted():
        state = unit.state()
        text = _redact_service(f"{unit.mountpoint} is enabled, but not mounted: {state.advice}", unit)
        report("FAIL" if state.name in ("failed", "retrying") else "note", "service", text)
    return ExitCode.FAILED if "FAIL" in verdicts else 0


def _redact_service(text: str, unit: service.Service) -> str:
    """Its source and its credentials need not be this shell's."""
    from sandboxmount.daemon import Source

    settings, source = unit.settings(), None
    with contextlib.suppress(Failure):
        source = Source.parse(settings.get("SOURCE", ""))
    return redact(text, source, settings)


def redact(text: str, source: "Source | None", variables: Mapping[str, str] = os.environ) -> str:
    from sandboxmount.daemon import LOCAL
    from sandboxmount.kit.providers.catalog import CATALOG

    secret_name = re.compile("|".join(info.secret_variables for info in CATALOG.values()))
    prefixes = "|".join(prefix for info in CATALOG.values() for prefix in info.private_prefixes)
    hidden = {value: "<hidden>" for name, value in variables.items() if secret_name.fullmatch(name)}
    hidden[str(Path.home())] = "~"
    if source and source.provider != LOCAL:
        hidden[source.sandbox] = "<sandbox>"
    for secret in sorted(hidden, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, hidden[secret])
    return re.sub(rf"\b({prefixes})[\w-]{{6,}}", r"\1<hidden>", _URL.sub("<url>", text))
