"""The errors of E2B's control plane and of envd as Kit's."""

import asyncio
import contextlib
import re
from collections.abc import Iterator

import httpx
from connectrpc.code import Code
from connectrpc.errors import ConnectError

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit.providers.base import broken_pipe
from sandboxmount.kit.providers.replies import delay_or_none, malformed

_CLOSED_INPUT = re.compile("broken pipe|closed|input/output error")
_ENVD_KINDS = {Code.RESOURCE_EXHAUSTED: ErrorKind.RATE_LIMITED, Code.INVALID_ARGUMENT: ErrorKind.FAILED}


@contextlib.contextmanager
def api_errors() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPStatusError as error:
        raise _refusal(error.response) from error
    except (httpx.HTTPError, OSError) as error:
        raise SandboxError(ErrorKind.UNREACHABLE, f"cannot reach E2B: {error}") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:  # The generated models check nothing first.
        raise malformed("reply from E2B") from error


def _refusal(reply: httpx.Response) -> SandboxError:
    """Only E2B's own JSON can say that a sandbox is missing: any captive portal can answer 404."""
    status, message = reply.status_code, None
    with contextlib.suppress(KeyError, TypeError, ValueError):
        if (body := reply.json())["code"] == status:
            message = str(body["message"])
    if status == httpx.codes.UNAUTHORIZED:
        return SandboxError(ErrorKind.UNAUTHENTICATED, "E2B refused the credentials: E2B_API_KEY is wrong or revoked")
    if status == httpx.codes.TOO_MANY_REQUESTS:
        wait = reply.headers.get("retry-after", "")
        retry_after = delay_or_none(int(wait)) if wait.isdecimal() else None
        return SandboxError(ErrorKind.RATE_LIMITED, message or "", retry_after=retry_after)
    if message is None or not reply.is_client_error:
        return SandboxError(ErrorKind.UNREACHABLE, message or f"E2B answered with status {status}")
    if status == httpx.codes.NOT_FOUND:
        return SandboxError(ErrorKind.SANDBOX_NOT_FOUND, message, field="id")
    return SandboxError(ErrorKind.UNAUTHENTICATED if status == httpx.codes.FORBIDDEN else ErrorKind.FAILED, message)


@contextlib.contextmanager
def envd_errors(*, is_about_input: bool = False) -> Iterator[None]:
    """The sandbox can forge any of these, so none says that it is stopped or gone, or that the key is wrong."""
    try:
        yield
    except ConnectError as error:
        if isinstance(error.__cause__, asyncio.CancelledError):  # The SDK reports our own cancelling as a failure.
            raise error.__cause__ from None
        is_closed = error.code in (Code.INTERNAL, Code.UNKNOWN) and _CLOSED_INPUT.search(error.message)
        if is_about_input and was_answered(error) and (error.code is Code.NOT_FOUND or is_closed):
            raise broken_pipe() from error
        raise SandboxError(_ENVD_KINDS.get(error.code, ErrorKind.UNREACHABLE), error.message) from error


def was_answered(error: BaseException | None) -> bool:
    """Whether envd or E2B's proxy sent this. A failure of the link has the transport's error as its cause."""
    return isinstance(error, ConnectError) and error.__cause__ is None
