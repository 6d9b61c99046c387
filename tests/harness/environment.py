"""An environment in which no provider can reach a real account, host or container engine."""

import os
from pathlib import Path

import certifi

NOWHERE = "http://127.0.0.1:9"
# This machine's own, from before the settings below replace them.
AUTHORITIES = {name: value for name, value in os.environ.items() if name.startswith("SSL_CERT_")}
_SETTINGS = ("DAYTONA_", "E2B_", "MODAL_", "DOCKER_")
# The SDKs default to public hosts, and Modal's reads a profile from the home directory.
LOOPBACK_ONLY = {
    **dict.fromkeys(("DAYTONA_V2_API_URL", "DAYTONA_V0_API_URL", "MODAL_SERVER_URL", "MODAL_STREAMS_URL"), NOWHERE),
    **dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL"), NOWHERE),
    **dict.fromkeys(("DOCKER_HOST", "CONTAINER_HOST"), "tcp://127.0.0.1:9"),
    "SANDBOXMOUNT_SSH_COMMAND": "ssh -F /dev/null -o HostName=127.0.0.1 -p 9",
    "DAYTONA_OTEL_ENABLED": "false",
    "MODAL_CONFIG_PATH": "/nonexistent/modal.toml",
    "MODAL_DISABLE_API_PROXY": "1",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
    # The stand-ins use no TLS, and loading the usual certificates would be much of a Daytona test's time.
    "SSL_CERT_FILE": "",
    "SSL_CERT_DIR": "/nonexistent",
}


def one_authority(directory):
    """The setting for an SDK that will not start with no certificate to trust, even for plain HTTP."""
    first, end, _ = Path(certifi.where()).read_bytes().partition(b"-----END CERTIFICATE-----\n")
    (file := directory / "authority.pem").write_bytes(first + end)
    return {"SSL_CERT_FILE": str(file)}


def offline():
    """This process's environment without any provider's settings, and with every SDK sent to a dead port."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
    return kept | LOOPBACK_ONLY
