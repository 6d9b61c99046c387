"""What to mount: `[provider:]id[:path]`, or an ssh host as scp or a URL spells it."""

import os
import re
import urllib.parse
from dataclasses import dataclass, replace
from typing import Self

from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.kit.providers.catalog import CATALOG
from sandboxmount.vfs import Origin

LOCAL = "local"
_SSH = "ssh"
_REMOTE_PROVIDERS = [name for name in CATALOG if name != LOCAL]
_FORMS = ", ".join(CATALOG[name].forms for name in _REMOTE_PROVIDERS)
# A user's name, an IPv6 address and a port each have colons of their own.
_SANDBOX_AND_PATH = re.compile(
    r"(?P<sandbox>(?P<user>[^/~]*@)?(?:\[[\w:.%]*\]|[^:]*)(?::[0-9]+(?=[:#]))?(?:#[\w-]*)?)(?::(?P<path>.*))?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Source:
    provider: str
    sandbox: str  # An id or a name.
    path: str = "/"  # Absolute, or from "~".

    @classmethod
    def parse(cls, text: str) -> Self:
        provider, rest = _split_provider(text)
        if provider == LOCAL:
            if not rest:
                raise _invalid(text, "name a directory, as in local:/some/directory")
            return cls(LOCAL, LOCAL, os.path.realpath(os.path.expanduser(rest)))
        if rest.startswith("//"):
            if provider != _SSH:
                raise _invalid(text, f"it is no URL: write {provider}:NAME:/path")
            authority, _, path = urllib.parse.unquote(rest[2:]).partition("/")
            rest = f"{authority.removesuffix(':')}:{'' if path.startswith('~') else '/'}{path}"
        if not (found := _SANDBOX_AND_PATH.fullmatch(rest)) or not (sandbox := found["sandbox"].strip()):
            raise _invalid(text, "the sandbox's id or name is missing")
        if ":" in (found["user"] or "") and found["path"] is None and provider == _SSH:
            raise _invalid(text, "end it with :/path if the user's name has a colon, or else write the path as ~/path")
        return cls(provider, sandbox, _clean_path(text, cls(provider, sandbox), found["path"]))

    @classmethod
    def of_journal(cls, origin: Origin) -> Self:
        return cls(origin.provider, origin.sandbox_id, origin.root)

    def with_path(self, path: str) -> "Source":
        return Source.parse(f"{LOCAL}:{path}" if self.provider == LOCAL else f"{self.provider}:{self.sandbox}:{path}")

    @property
    def looks_like_id(self) -> bool:
        return self.provider in (LOCAL, _provider_of(self.sandbox))

    @property
    def needs_no_search(self) -> bool:
        """Whether Kit's `get` takes the sandbox as it is written here."""
        return self.looks_like_id or CATALOG[self.provider].gets_by_name

    @property
    def is_in_home(self) -> bool:
        return self.path.startswith("~")

    @property
    def public_name(self) -> str:
        """What other users of this machine may see. Some ssh gateways take a secret token as the user name."""
        return str(replace(self, sandbox=self.sandbox.rpartition("@")[2]))

    def __str__(self) -> str:
        """The shortest text that parses back to this."""
        if self.provider == LOCAL:
            return f"{LOCAL}:{self.path}"
        sandbox = self.sandbox if self.looks_like_id else f"{self.provider}:{self.sandbox}"
        has_colon = ":" in re.sub(r"\[[\w:.%]*\](#[\w-]*)?$", "", self.sandbox)
        return sandbox if self.path == "/" and not has_colon else f"{sandbox}:{self.path}"


def _split_provider(text: str) -> tuple[str, str]:
    first, colon, rest = (text := text.lstrip()).partition(":")
    if colon and first.lower() in CATALOG:
        return first.lower(), rest
    if provider := _provider_of(first.strip()) or (_SSH if re.match(r"[^/~@]+@", text) else None):
        return provider, text
    start, slash, _ = first.partition("/")
    if slash and _provider_of(start):
        raise _invalid(text, f"a colon goes before the path, as in {start}:/workspace")
    raise _invalid(text, spellings(text) or f"write {_FORMS} or {CATALOG[LOCAL].forms}")


def _clean_path(text: str, whole: Source, path: str | None) -> str:
    if path is None or (not path and whole.provider != _SSH):
        return "/"
    if path.startswith("/"):
        return os.path.normpath("/" + path.lstrip("/"))
    first, _, rest = path.partition("/")
    if first != "~":
        example = replace(whole, path="/workspace")
        if whole.provider != _SSH or first.startswith("~"):
            raise _invalid(text, f"the path must be absolute or start with ~/, as in {example}")
        if first.isdecimal():
            raise _invalid(text, f"write {whole}:{first}:/path for a port, or {whole}:~/{path} for a directory")
        rest = path
    return f"~/{os.path.normpath(rest.lstrip('/'))}".removesuffix("/.")


def spellings(text: str) -> str | None:
    """Advice for a name that lacks its provider. None for an id, and for text that is no name."""
    found = re.fullmatch(r"(\w[\w./-]*)(:.*)?", text)
    if not found or _provider_of(found[1]):
        return None
    if found[2] and found[2][1:2] not in "/~":
        return f"for an ssh host write {_SSH}:{text}, and otherwise {_FORMS}"
    *others, last = (f"{provider}:{text}" for provider in _REMOTE_PROVIDERS)
    return f"a sandbox's name needs its provider, as in {', '.join(others)} or {last}"


def is_reserved(word: str) -> bool:
    """Whether it is a provider's name, or has the form of an id."""
    return word.lower() in CATALOG or _provider_of(word) is not None


def _provider_of(sandbox_id: str) -> str | None:
    return next((name for name, info in CATALOG.items() if re.fullmatch(info.ids, sandbox_id, re.ASCII)), None)


def _invalid(text: str, advice: str) -> Failure:
    return Failure(f"'{text}' is not a source: {advice}", ExitCode.USAGE)
