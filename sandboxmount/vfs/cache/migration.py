"""Carries over the bytes of a cache of format 1, which kept them in segment files. All else in it is read as it is."""

import struct
from collections.abc import Iterator
from contextlib import suppress

from sandboxmount.remote import Stat
from sandboxmount.vfs.cache import hash_names
from sandboxmount.vfs.cache.content_keys import ByName
from sandboxmount.vfs.store import Key, Store
from sandboxmount.vfs.store.chunks import Block
from sandboxmount.vfs.store.index import checked
from sandboxmount.vfs.store.pieces import Piece, row_key

_EVERY_MOUNT = bytes(8)  # A row begins with who trusts it.
_PIECE = struct.Struct("<6q")


def migrate(store: Store) -> None:
    """Only versions that a stored listing shows are taken. If it is interrupted or fails, the next mount does it again.

    The segments become chunks, so this copies nothing. The store rewrites them later, one at a time.
    """
    if store.index.query("SELECT 1 FROM sqlite_master WHERE name = 'contents'"):
        if not _link_segments(store):
            return
        store.index.write([("DROP TABLE contents", [()])])
    with suppress(OSError):
        for segment in store.index.path.parent.glob("*.data"):
            segment.unlink()


def _link_segments(store: Store) -> bool:
    """False unless the index now names them."""
    contents, keys, epoch = store.contents, ByName(store.file_ids), store.index.epoch
    links = {each.stem: contents.table.chunks.link(each) for each in store.index.path.parent.glob("*.data")}
    chunks = {name: chunk for name, chunk in links.items() if chunk}
    for path, stat in store.listings.files(store.record.facts.root) if store.record else ():
        for old, new in _keys(store, keys, path, stat):
            _carry_over(store, chunks, path, old, new)
    for chunk in chunks.values():
        contents.table.chunks.release(chunk)
        contents.to_rewrite.add(chunk)
    return contents.save(store.load_pins().paths) and store.index.epoch == epoch and chunks == links


def _keys(store: Store, keys: ByName, path: bytes, stat: Stat) -> Iterator[tuple[Key, Key]]:
    """Those that the file may have had, each with the one that it has now."""
    key = keys.key(path, stat.device, stat.version)
    if not stat.inode:
        yield (key := (b"%x" % (store.file_ids.get(path) or 0), stat.version)), key
    elif store.record and not store.record.has_paths_in_keys:
        yield (b"%x" % stat.device, stat.version), key
    else:
        yield key, key
        if timeless := hash_names.timeless_version(path, stat):
            yield (key[0], timeless), (key[0], timeless)


def _carry_over(store: Store, chunks: dict[str, int], path: bytes, old: Key, new: Key) -> None:
    rows = store.index.query("SELECT value FROM contents WHERE key = ?", row_key(old))
    if not (payload := rows and checked(row_key(old), rows[0][0])):
        return
    at, pieces = len(_EVERY_MOUNT), []
    while at < len(payload):
        start, end, origin, number, offset, length = _PIECE.unpack_from(payload, at)
        sums = payload[at + _PIECE.size : (at := at + _PIECE.size + 4 * -(-length // (64 << 10)))]
        if chunk := chunks.get(str(number)):
            pieces.append(Piece(start, end, origin, Block(chunk, offset, length, sums)))
    store.contents.restore(new, path, pieces)
    # Under a key with no path, the bytes may be another file's. They are fetched again once the sandbox answers.
    if old != new or not payload.startswith(_EVERY_MOUNT):
        store.contents.move_prefix(new, new, path, new[1].size, distrust=True)
