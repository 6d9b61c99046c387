"""What to mount: `[provider:]id[:/path]`."""

import os
import re
from dataclasses import dataclass
from typing import Self

from sandboxmount.common.errors import ExitCode, Failure

LOCAL = "local"
# Daytona 0.x used UUIDs. They go to Daytona, which explains that they are not supported.
_ID_PATTERNS = {
    "daytona": re.compile(r"sbx[\w-]*|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.ASCII),
    "modal": re.compile(r"s[bx]-[\w-]*", re.ASCII),
}
CLOUD_PROVIDERS = tuple(_ID_PATTERNS)
FORMS = "sbx_…, sb-…, daytona:NAME or modal:APP/NAME, each with an optional :/path, or local:/directory"


@dataclass(frozen=True)
class Source:
    provider: str
    sandbox: str  # An id or a name.
    path: str = "/"

    @classmethod
    def parse(cls, text: str) -> Self:
        first, colon, rest = text.lstrip().partition(":")
        provider: str | None = first.lower()
        if colon and provider == LOCAL:
            if not rest:
                raise _invalid(text, "name a directory, as in local:/some/directory")
            return cls(LOCAL, LOCAL, os.path.realpath(os.path.expanduser(rest)))
        if colon and provider in CLOUD_PROVIDERS:
            sandbox, _, path = rest.partition(":")
        else:
            sandbox, path, provider = first, rest, _provider_of(first.strip())
        if provider is None:
            start, slash, _ = first.partition("/")
            if slash and _provider_of(start):
                raise _invalid(text, f"a colon goes before the path, as in {start}:/workspace")
            raise _invalid(text, f"write {FORMS}")
        if not sandbox.strip():
            raise _invalid(text, "the sandbox's id or name is missing")
        if path and not path.startswith("/"):
            raise _invalid(text, f"the path must be absolute, as in {sandbox}:/workspace")
        return cls(provider, sandbox.strip(), os.path.normpath("/" + path.lstrip("/")))

    @property
    def looks_like_id(self) -> bool:
        return self.provider in (LOCAL, _provider_of(self.sandbox))

    def __str__(self) -> str:
        """The shortest text that parses back to this."""
        if self.provider == LOCAL:
            return f"{LOCAL}:{self.path}"
        sandbox = self.sandbox if self.looks_like_id else f"{self.provider}:{self.sandbox}"
        return sandbox if self.path == "/" else f"{sandbox}:{self.path}"


def _provider_of(sandbox_id: str) -> str | None:
    return next((provider for provider, pattern in _ID_PATTERNS.items() if pattern.fullmatch(sandbox_id)), None)


def _invalid(text: str, advice: str) -> Failure:
    return Failure(f"'{text}' is not a source: {advice}", ExitCode.USAGE)
