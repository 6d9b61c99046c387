"""The sandboxes that each provider can list."""

import os
from dataclasses import dataclass, field

import trio

from sandboxmount import kit
from sandboxmount.common.errors import Failure
from sandboxmount.daemon import as_failure
from sandboxmount.kit.providers.base import is_not_set_up
from sandboxmount.kit.providers.catalog import CATALOG

_TIMEOUT_SECONDS = 20


@dataclass
class Account:
    """A cloud account, or a container engine."""

    provider: str
    is_cloud: bool
    is_set_up: bool = True  # It has credentials, right or wrong, or its program is installed.
    sandboxes: list[kit.SandboxSummary] = field(default_factory=list)
    failure: Failure | None = None


async def list_accounts() -> list[Account]:
    """A provider that is not set up is not contacted, and one that fails does not hide another."""
    os.chdir("/")  # An SDK may read settings from the working directory, which may be a sandbox's.
    accounts = [
        Account(name, info.has_accounts) for name, info in CATALOG.items() if info.has_accounts or info.has_containers
    ]
    async with trio.open_nursery() as nursery:
        for account in accounts:
            nursery.start_soon(_fill, account)
    return accounts


async def _fill(account: Account) -> None:
    try:
        with as_failure():
            async with kit.Client(account.provider, timeout=_TIMEOUT_SECONDS) as client:
                account.sandboxes = [each for each in await client.list() if each.state is not kit.State.GONE]
    except Failure as failure:
        account.failure, account.is_set_up = failure, not is_not_set_up(failure.__cause__)
