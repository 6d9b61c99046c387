"""The providers. To add one, implement the classes in `base` and describe it in `catalog`."""

import pkgutil

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit.providers.base import Provider
from sandboxmount.kit.providers.catalog import CATALOG

PROVIDERS = tuple(CATALOG)


def load(name: str) -> Provider:
    """Import a provider, and with it its SDK."""
    try:
        provider: Provider = pkgutil.resolve_name(f"{__name__}.{CATALOG[name].implementation}")()
    except Exception as error:  # Modal's SDK parses its settings file on import.
        raise SandboxError(ErrorKind.FAILED, f"cannot load the {name} SDK: {error}") from error
    return provider
