"""What is turned down before it can do harm, on V2 and on 0.x alike."""

import os

from daytona import DEFAULT_V2_API_URL

from sandboxmount.kit._errors import ErrorKind, SandboxError

# Older SDKs take a server's address from the first of these that is set. This one ignores both.
_ADDRESS_VARIABLES = ("DAYTONA_API_URL", "DAYTONA_SERVER_URL")
_CLOUD_ADDRESSES = (DEFAULT_V2_API_URL, "https://app.daytona.io/api")
_OTHER_SYSTEMS = {"macos": "macOS", "windows": "Windows"}


def refuse_self_hosted() -> None:
    """The message leaves the address out, since it could hold a password."""
    for name in _ADDRESS_VARIABLES:
        address = os.environ.get(name, "").strip().rstrip("/").lower()
        if address in _CLOUD_ADDRESSES:
            return
        if address:
            raise SandboxError(
                ErrorKind.UNAUTHENTICATED,
                f"self-hosted Daytona is not supported: the SDK ignores {name}, and would send your credentials "
                f"to Daytona's cloud; if they are for the cloud, unset {name}",
            )


def refuse_other_systems(sandbox_id: str, sandbox_class: str | None) -> None:
    """A class that we have not heard of is let through, since most are kinds of Linux."""
    if system := _OTHER_SYSTEMS.get(sandbox_class or ""):
        raise SandboxError(ErrorKind.UNSUPPORTED, f"the sandbox {sandbox_id} runs {system}: only Linux is supported")
