"""What to mount: `[provider:]id[:/path]`."""

import os
import re
from dataclasses import dataclass, replace
from typing import Self

from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.kit.providers.catalog import CATALOG

LOCAL = "local"
_REMOTE_PROVIDERS = [name for name in CATALOG if name != LOCAL]
_FORMS = ", ".join(CATALOG[name].forms for name in _REMOTE_PROVIDERS)
_SANDBOX_AND_PATH = re.compile(r"((?:[^:]*@)?\[[\w:.%]*\](?=:|$)|[^:]*):?(.*)", re.DOTALL)  # IPv6 has colons too.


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
        if colon and provider in _REMOTE_PROVIDERS:
            if rest.startswith("//"):
                raise _invalid(text, f"it is no URL: write {provider}:NAME:/path")
            sandbox, path = _SANDBOX_AND_PATH.findall(rest)[0]
        else:
            sandbox, path, provider = first, rest, _provider_of(first.strip())
        if provider is None:
            start, slash, _ = first.partition("/")
            if slash and _provider_of(start):
                raise _invalid(text, f"a colon goes before the path, as in {start}:/workspace")
            raise _invalid(text, spellings(text) or f"write {_FORMS} or {CATALOG[LOCAL].forms}")
        if not sandbox.strip():
            raise _invalid(text, "the sandbox's id or name is missing")
        if path and not path.startswith("/"):
            about_port = "; a port goes in ssh's config" if path.partition(":")[0].isdecimal() else ""
            raise _invalid(text, f"the path must be absolute, as in {cls(provider, sandbox, '/workspace')}{about_port}")
        return cls(provider, sandbox.strip(), os.path.normpath("/" + path.lstrip("/")))

    @property
    def looks_like_id(self) -> bool:
        return self.provider in (LOCAL, _provider_of(self.sandbox))

    @property
    def needs_no_search(self) -> bool:
        """Whether Kit's `get` takes the sandbox as it is written here."""
        return self.looks_like_id or CATALOG[self.provider].gets_by_name

    @property
    def public_name(self) -> str:
        """What other users of this machine may see. Some ssh gateways take a secret token as the user name."""
        return str(replace(self, sandbox=self.sandbox.rpartition("@")[2]))

    def __str__(self) -> str:
        """The shortest text that parses back to this."""
        if self.provider == LOCAL:
            return f"{LOCAL}:{self.path}"
        sandbox = self.sandbox if self.looks_like_id else f"{self.provider}:{self.sandbox}"
        return sandbox if self.path == "/" else f"{sandbox}:{self.path}"


def spellings(text: str) -> str | None:
    """Advice for a name that lacks its provider. None for an id, and for text that is no name."""
    found = re.fullmatch(r"(\w[\w.@/-]*)(:/.*)?", text)
    if not found or _provider_of(found[1]):
        return None
    *others, last = (f"{provider}:{text}" for provider in _REMOTE_PROVIDERS)
    return f"a sandbox's name needs its provider, as in {', '.join(others)} or {last}"


def _provider_of(sandbox_id: str) -> str | None:
    return next((name for name, info in CATALOG.items() if re.fullmatch(info.ids, sandbox_id, re.ASCII)), None)


def _invalid(text: str, advice: str) -> Failure:
    return Failure(f"'{text}' is not a source: {advice}", ExitCode.USAGE)
