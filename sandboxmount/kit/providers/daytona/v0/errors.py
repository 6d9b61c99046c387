"""Daytona 0.x's errors as Kit's."""

import contextlib
from collections.abc import Iterator

import httpx
from daytona.v0.common.errors import DaytonaError

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit.providers.replies import delay_or_none

_REFUSED = (
    "Daytona 0.x refused the credentials: DAYTONA_API_KEY is wrong or has expired, "
    "or DAYTONA_JWT_TOKEN has expired or lacks DAYTONA_ORGANIZATION_ID"
)


@contextlib.contextmanager
def translated(*, is_control_plane: bool = False) -> Iterator[None]:
    """Only the control plane can say that a sandbox is missing, and only in JSON: any captive portal can answer 404."""
    try:
        yield
    except httpx.HTTPError as error:  # Its text could hold a signed link.
        raise SandboxError(ErrorKind.UNREACHABLE, f"a download failed: {type(error).__name__}") from error
    except DaytonaError as error:
        headers = {name.lower(): str(value) for name, value in error.headers.items()}
        if error.status_code in (401, 403):
            raise SandboxError(ErrorKind.UNAUTHENTICATED, _REFUSED) from error
        if error.status_code == 429:
            wait = headers.get("retry-after", "")
            retry_after = delay_or_none(int(wait)) if wait.isdecimal() else None
            raise SandboxError(ErrorKind.RATE_LIMITED, str(error), retry_after=retry_after) from error
        if is_control_plane and error.status_code == 404 and "json" in headers.get("content-type", ""):
            raise SandboxError(ErrorKind.SANDBOX_NOT_FOUND, str(error), field="id") from error
        is_refusal = is_control_plane and error.status_code in (400, 409)
        raise SandboxError(ErrorKind.FAILED if is_refusal else ErrorKind.UNREACHABLE, str(error)) from error
