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

from sandboxmount import kit, vfs
from sandboxmount.common import directories
from sandboxmount.common.text import counted
from sandboxmount.daemon import known_sources
from sandboxmount.daemon.source import Source

_OLD_ADDRESS_SECONDS = 5


async def get(client: kit.Client, sandbox_id: str, typed: str | None = None) -> kit.Sandbox:
    """As `client.get`, for an id that `lasting_id` may have given. `typed` is what the user now calls it."""
    every = _load(client.provider)
    if (known := every.get(sandbox_id)) is None or known.name == sandbox_id:
        return await client.get(sandbox_id)
    sandbox = await client.get(name := typed if typed and typed not in every else known.name)
    if not (sandbox.identity and sandbox.identity.is_same_as(known)):
        advice = "lead it back there, or save any changes with `sandboxmount unsent export`"
        message = f"{sandbox_id} is another machine or user than {name} now leads to: {advice}"
        raise kit.SandboxError(kit.ErrorKind.INVALID_ARGUMENT, message, provider=client.provider, field="id")
    return sandbox


async def lasting_id(sandbox: kit.Sandbox) -> str:
    """Raises OSError if it cannot be recorded."""
    if (identity := sandbox.identity) is None:
        return sandbox.id
    known = _load(sandbox.provider)
    # The machine counts before the address, since two copies of an image may have exchanged their addresses.
    likeliest = sorted((each.machine != identity.machine, key != sandbox.id, key) for key, each in known.items())
    same = [each for *_, each in likeliest if await _is_same(sandbox.provider, identity, known[each])]
    if sandbox.id not in known and (not same or _has_data(sandbox)):
        chosen = sandbox.id
    else:
        chosen = same[0] if same else f"{sandbox.id}-{_digest(identity.key, identity.machine, identity.boot)[:6]}"
    if chosen in known and not identity.key:
        identity = replace(identity, key=known[chosen].key)
    if known.get(chosen) != identity:
        _save(sandbox.provider, chosen, identity)
    return chosen


def predecessors(source: Source) -> list[str]:
    """The ids of the other sandboxes that have been in this one's place, the latest first."""
    known = _load(source.provider)
    ours = known.pop(source.sandbox, None)
    return [each for each in known if ours and known[each].place == ours.place]


def stranded_warning(source: Source) -> str | None:
    """For changes that wait for a host which had this one's name."""
    name, has_digest, _ = source.sandbox.partition("#")
    if not has_digest or len(list(directories.state().glob("journals/*"))) < 2:
        return None
    for journal in vfs.list_unsent(directories.state())[0]:
        other = Source.of_journal(journal.origin)
        if other != source and replace(other, sandbox=other.sandbox.partition("#")[0]) == replace(source, sandbox=name):
            waiting = f"{other}, which is another machine or user, has {counted(len(journal.numbers), 'unsent change')}"
            return f"{waiting}: see `sandboxmount unsent list` and `unsent export`"
    return None


async def _is_same(provider: str, found: kit.Identity, known: kit.Identity) -> bool:
    """A machine has not moved if it is still running where it was, and is not the one that was found."""
    if not found.is_same_as(known):
        return False
    if found.address == known.address or found.name == known.name:
        return True
    with suppress(kit.SandboxError):
        async with kit.Client(provider, timeout=_OLD_ADDRESS_SECONDS) as client:
            there = (await client.get(known.name)).identity
            return not (there and there.machine == known.machine and there.boot != found.boot)
    return True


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
