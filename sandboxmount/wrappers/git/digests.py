"""The digests of recent indexes. Every git reads one, and to compare its bytes costs far less than to hash them."""

import hashlib

import cachetools

_MOST_BYTES = 32 << 20
_LEAST_ROOM = 1 << 16
# By the index's end, which is its own checksum unless it is forged.
_recent = cachetools.LRUCache[bytes, tuple[bytes, bytes]](_MOST_BYTES, lambda each: max(len(each[0]), _LEAST_ROOM))


def digest_of(index: bytes) -> bytes:
    if (known := _recent.get(index[-64:])) and known[0] == index:
        return known[1]
    digest = hashlib.sha256(index).digest()
    if len(index) <= _MOST_BYTES:
        _recent[index[-64:]] = index, digest
    return digest
