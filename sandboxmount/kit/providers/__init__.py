"""The providers. To add one, implement the classes in `base` and describe it in `catalog`."""

import contextlib
import importlib.util
import pkgutil
import re

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit.providers.base import Provider, not_set_up
from sandboxmount.kit.providers.catalog import CATALOG

PROVIDERS = tuple(CATALOG)


def load(name: str) -> Provider:
    """Import a provider, and with it its SDK."""
    info = CATALOG[name]
    if not all(map(importlib.util.find_spec, info.packages)):
        advice = f"install sandboxmount with its extra, `{info.extra}`" if info.extra else "install sandboxmount again"
        raise not_set_up(ErrorKind.UNSUPPORTED, f"the {name} SDK is not installed: {advice}")
    try:
        provider: Provider = pkgutil.resolve_name(f"{__name__}.{info.implementation}")()
    except Exception as error:  # Modal's SDK parses its settings file on import.
        raise SandboxError(ErrorKind.FAILED, f"cannot load the {name} SDK: {error}") from error
    return provider


def preload(name: str, sandbox_id: str) -> None:
    """Import all that getting this sandbox would, so that a deadline for that counts only the network's time."""
    info = CATALOG[name]
    for module in (info.implementation, *(late for ids, late in info.late_modules if re.fullmatch(ids, sandbox_id))):
        with contextlib.suppress(Exception):  # The call that needs it reports the failure.
            pkgutil.resolve_name(f"{__name__}.{module}")
