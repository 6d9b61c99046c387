"""Remembers which host or container each id stands for.

All that this machine keeps of a sandbox is stored under the id that it had when it was first mounted. So a host that
has moved goes on under that id, and another that takes its address gets a new one.
"""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from sandboxmount import kit
from sandboxmount.common import directories
from sandboxmount.daemon import known_sources
from sandboxmount.daemon.source import Source


async def get(client: kit.Client, sandbox_id: str) -> kit.Sandbox:
    """As `client.get`, for an id that `lasting_id` may have given."""
    if (known := _load(client.provider).get(sandbox_id)) is None:
        return await client.get(sandbox_id)
    sandbox = await client.get(known.name)
    if not (sandbox.identity and sandbox.identity.is_same_as(known)):
        message = f"{sandbox_id} is another machine or user than {known.name} now leads to"
        raise kit.SandboxError(kit.ErrorKind.INVALID_ARGUMENT, message, provider=client.provider, field="id")
    return sandbox


def lasting_id(sandbox: kit.Sandbox) -> str:
    """Raises OSError if it cannot be recorded."""
    if (identity := sandbox.identity) is None:
        return sandbox.id
    known = _load(sandbox.provider)
    same = [each for each in known if identity.is_same_as(known[each])]
    if sandbox.id in same or (sandbox.id not in known and (not same or _has_data(sandbox))):
        chosen = sandbox.id
    elif same:
        chosen = next((each for each in same if known[each].name == identity.name), same[0])
    else:
        chosen = f"{sandbox.id}-{_digest(identity.key, identity.machine)[:6]}"
    if chosen in known and not identity.key:
        identity = replace(identity, key=known[chosen].key)
    if known.get(chosen) != identity:
        _save(sandbox.provider, chosen, identity)
    return chosen


def predecessors(source: Source) -> list[str]:
    """The ids of the other sandboxes that had this one's address, the latest first."""
    known = _load(source.provider)
    ours = known.pop(source.sandbox, None)
    return [each for each in known if ours and known[each].address == ours.address]


def _has_data(sandbox: kit.Sandbox) -> bool:
    """An earlier release recorded no identities, and may have stored one host under two ids."""
    return bool(directories.local_stores_of(sandbox.id) or known_sources.find(Source(sandbox.provider, sandbox.id)))


def _directory(provider: str) -> Path:
    return directories.state() / "identities" / provider


def _load(provider: str) -> dict[str, kit.Identity]:
    """The latest comes first."""
    found = []
    for file in _directory(provider).glob("*.json"):
        with suppress(OSError, ValueError, TypeError, KeyError):
            saved = json.loads(file.read_bytes())
            found.append((file.stat().st_mtime_ns, saved["id"], kit.Identity(**saved["identity"])))
    return {sandbox_id: identity for _, sandbox_id, identity in sorted(found, key=lambda each: -each[0])}


def _save(provider: str, sandbox_id: str, identity: kit.Identity) -> None:
    directories.make_private(directories.state())
    (directory := _directory(provider)).mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=directory, delete=False) as file:
        json.dump({"id": sandbox_id, "identity": asdict(identity)}, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, directory / f"{_digest(sandbox_id)[:20]}.json")


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
