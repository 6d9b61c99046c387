"""What an acknowledged change teaches us, so that nothing need be fetched again."""

import contextlib

import trio

from sandboxmount.remote import RENAME_EXCHANGE, Change, Op, Outcome, Stat, paths
from sandboxmount.vfs.content_cache import ContentCache, Key
from sandboxmount.vfs.intents import Intent
from sandboxmount.vfs.layers import Layer
from sandboxmount.vfs.listing_cache import ListingCache
from sandboxmount.vfs.node import Fate
from sandboxmount.vfs.nodes import Nodes

_LARGEST_COPY = 1 << 20  # The cache takes over a longer write's file instead.


def update_listings(listings: ListingCache, change: Change, outcome: Outcome) -> None:
    path, stat = change.destination or change.path, outcome.stat
    if outcome.conflict and change.conflict_path:
        listings.doubt(path)
        path = change.conflict_path
    listings.record(path, stat)
    if stat is None and change.op not in (Op.UNLINK, Op.RMDIR):
        listings.doubt(path)
    if change.op is Op.LINK:
        listings.record(change.path, stat)
    elif change.op is Op.RENAME and change.flags & RENAME_EXCHANGE:
        listings.doubt(change.path)  # The name stays listed, for whoever is reading its directory.
    elif change.op is Op.RENAME:
        listings.record(change.path, None)
        if stat and not stat.is_directory and stat.links > 1:
            listings.doubt(change.path)  # Renaming one link of a file onto another leaves both.
    if change.op is Op.MKDIR and outcome.applied_on_base:
        listings.made_directory(path)
    elif change.op in (Op.RENAME, Op.RMDIR):
        for each in change.paths:
            listings.drop_tree(each)
    parents = dict(outcome.directories)
    for parent in {paths.parent(each) for each in change.paths}:
        if parent in parents:
            listings.record(parent, parents[parent])
        elif change.create or change.op not in (Op.WRITE, Op.SETATTR):
            listings.doubt(parent, soon=True)


def advance(nodes: Nodes, contents: ContentCache, intent: Intent, outcome: Outcome, ttl: float) -> None:
    """Move the node, and all that was made against its old version, on to the new one."""
    node, change, stat = intent.node, intent.change, outcome.stat
    parents = dict(outcome.directories)
    for place, path in ((intent.source, change.path), (intent.target, change.destination or change.path)):
        if place and paths.parent(path) in parents:
            nodes.rebase(place.directory, parents[paths.parent(path)])
    node.unborn = False
    if stat is None:
        return
    if change.base and (outcome.applied_on_base or outcome.conflict):
        node.carry_guards(change.base, stat.version)
    old = nodes.content_key(node)
    is_foreseen = outcome.applied_on_base and (change.is_whole or node.known == change.base)
    nodes.rebase(node, stat)
    if not stat.is_file:
        return
    new = nodes.content_key(node)
    if is_foreseen and (intent.layer is None or intent.layer.size == stat.size):
        _keep_contents(contents, old, new, intent.layer, stat)
        if intent.layer and node.is_coarse:
            node.recheck_at = trio.current_time() + min(ttl, 1)
    else:
        contents.drop(old)
        contents.drop(new)
        node.pages_valid = False


def show_result(nodes: Nodes, intent: Intent, outcome: Outcome) -> None:
    node, change, stat = intent.node, intent.change, outcome.stat
    node.seen_at = trio.current_time()
    if stat and not node.is_busy and node.fate is not Fate.UNLINKED and not (stat.mode ^ node.stat.mode) & 0o170000:
        shown = node.stat
        if outcome.applied_on_base:
            stat = stat._replace(mtime_ns=shown.mtime_ns, ctime_ns=shown.ctime_ns)
        if stat.is_directory and stat.links > 1 and outcome.applied_on_base and shown.links > 1:
            stat = stat._replace(links=shown.links)  # It counts subdirectories that are still to come.
        node.stat = stat._replace(target=stat.target or shown.target)
        if (stat.size, stat.mode) != (shown.size, shown.mode) or not outcome.applied_on_base:
            nodes.invalidate(node)
    if outcome.conflict and change.conflict_name and node.name == paths.split(change.paths[-1])[1] and not node.moves:
        # Whoever has it open carries on in our copy, and the name is the sandbox's again.
        nodes.lose(node)
        node.name = change.conflict_name


def _keep_contents(contents: ContentCache, old: Key, new: Key, layer: Layer | None, stat: Stat) -> None:
    contents.carry(old, new, layer.keep if layer else stat.size)
    if layer is None or layer.file is None:
        return
    with contextlib.suppress(OSError):
        for start, end in layer.extents:
            contents.punch(new, start, end)
        if sum(end - start for start, end in layer.extents) > _LARGEST_COPY:
            contents.adopt(new, layer.file, layer.extents)
        else:
            for start, end in layer.extents:
                contents.put(new, start, layer.read(start, end - start))
