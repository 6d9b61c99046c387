"""Whether a list of packs or commit graphs names a file elsewhere. Git joins each name to a path unchecked."""

import itertools
import re
import struct

NAMES = re.compile(rb"multi-pack-index(-chain|-[^/]*\.midx)?|commit-graph-chain", re.DOTALL)
_CHAIN = re.compile(rb"[0-9a-fA-F]{40}")  # Git reads no further than a line that does not start with a hash.
_HEADER, _CHUNK = struct.Struct(">4xBxBxI"), struct.Struct(">4sQ")


def is_harmless(text: bytes) -> bool:
    if not text.startswith(b"MIDX"):
        return not (_CHAIN.match(text) and b"/" in text)
    try:
        version, chunk_count, pack_count = _HEADER.unpack_from(text)
        table = [_CHUNK.unpack_from(text, _HEADER.size + _CHUNK.size * each) for each in range(chunk_count + 1)]
    except struct.error:
        return False
    places = [(start, end) for (name, start), (_, end) in itertools.pairwise(table) if name == b"PNAM"]
    if version not in (1, 2) or len(places) != 1:
        return False
    names = text[slice(*places[0])]
    return b"/" not in names and names.count(b"\0") >= pack_count  # Some releases read on past the chunk's end.
