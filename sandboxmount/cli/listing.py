"""`sandboxmount list`"""

from typing import Any

import click

from sandboxmount.cli import env_file, options
from sandboxmount.cli.output import say, say_error, say_json, table, warn
from sandboxmount.common.errors import ExitCode, Failure


@click.command("list", params=[options.ENV_FILE])
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with one object a sandbox.")
def command(as_json: bool, **given: Any) -> int:
    """List your sandboxes on each provider that has credentials, and your containers."""
    env_file.load(given["env_file"])

    import trio

    from sandboxmount.cli import accounts

    every = trio.run(accounts.list_accounts)
    # A container engine that happens to be installed, but is unused or not running, is no reason to fail.
    known = [account for account in every if account.sandboxes or (account.is_cloud and account.is_set_up)]
    left_out = [
        f"{account.provider}'s containers are left out: {account.failure}"
        for account in every
        if account.failure and account.is_set_up and not account.is_cloud
    ]
    if not known:
        reasons = [str(account.failure) for account in every if account.is_cloud]
        raise Failure("; ".join(reasons + left_out), ExitCode.CREDENTIALS)
    for warning in left_out:
        warn(warning)
    rows: list[dict[str, Any]] = [
        {"provider": account.provider, "id": each.id, "name": each.name, "state": each.state.value}
        for account in known
        for each in account.sandboxes
    ]
    failures = [account.failure for account in known if account.failure]
    if as_json:
        say_json(rows)
    elif rows:
        table(([cell or "" for cell in row.values()] for row in rows), ("PROVIDER", "ID", "NAME", "STATE"))
    elif not failures:
        say(f"No sandboxes on {' or '.join(account.provider for account in known)}.")
    for failure in failures:
        say_error(str(failure))
    return failures[0].code if failures else 0
