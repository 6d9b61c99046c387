"""The providers. To add one, implement the classes in `base` and register it here."""

import pkgutil

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit.providers.base import Provider

_REGISTRY = {
    "daytona": "sandboxmount.kit.providers.daytona:DaytonaProvider",
    "modal": "sandboxmount.kit.providers.modal:ModalProvider",
    "local": "sandboxmount.kit.providers.local:LocalProvider",
}
PROVIDERS = tuple(_REGISTRY)


def load(name: str) -> Provider:
    """Import a provider, and with it its SDK."""
    try:
        provider: Provider = pkgutil.resolve_name(_REGISTRY[name])()
    except Exception as error:  # Modal's SDK parses its settings file on import.
        raise SandboxError(ErrorKind.FAILED, f"cannot load the {name} SDK: {error}") from error
    return provider
