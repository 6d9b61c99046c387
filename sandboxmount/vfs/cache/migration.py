"""Carries over a cache whose keys had no path, so that its pins still serve a mount with no link."""

from sandboxmount.vfs.cache.content_keys import ByName
from sandboxmount.vfs.store import Store


def migrate_keys(store: Store) -> None:
    """Those bytes may be another file's, or unsettled, so they are fetched again once the sandbox answers."""
    if store.record is None or store.record.has_paths_in_keys:
        return
    keys, contents = ByName(store.file_ids), store.contents
    for path, stat in store.listings.files(store.record.facts.root):
        key = keys.key(path, stat.device, stat.version)
        contents.share((b"%x" % stat.device, stat.version), key)
        contents.move_prefix(key, key, stat.size, distrust=True)
    store.save()
