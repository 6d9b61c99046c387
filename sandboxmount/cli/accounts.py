"""What each cloud provider's credentials give access to."""

from dataclasses import dataclass, field

import trio

from sandboxmount import kit
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.source import CLOUD_PROVIDERS
from sandboxmount.daemon import as_failure

_TIMEOUT_SECONDS = 20


@dataclass
class Account:
    provider: str
    has_credentials: bool = False
    sandboxes: list[kit.SandboxSummary] = field(default_factory=list)
    failure: Failure | None = None


async def list_accounts() -> list[Account]:
    """A provider with no credentials is not contacted, and one that fails does not hide another."""
    accounts = [Account(provider) for provider in CLOUD_PROVIDERS]
    async with trio.open_nursery() as nursery:
        for account in accounts:
            nursery.start_soon(_fill, account)
    return accounts


async def _fill(account: Account) -> None:
    try:
        with as_failure():
            async with kit.Client(account.provider, timeout=_TIMEOUT_SECONDS) as client:
                account.has_credentials = True
                account.sandboxes = [each for each in await client.list() if each.state is not kit.State.GONE]
    except Failure as failure:
        account.failure = failure
        account.has_credentials |= failure.code != ExitCode.CREDENTIALS
