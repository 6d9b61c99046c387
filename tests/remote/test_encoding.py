"""The exact JSON of a change, which journals have stored."""

import dataclasses
import json

import pytest

from sandboxmount.remote import Change, Expected, HeldLock, Op, Save, Version, decode_change, encode_change

EVERYTHING = Change(
    Op.RENAME,
    b"/caf\xe9",
    id="0123",
    destination=b"/to",
    target=b"../up",
    flags=1,
    base=Version(1, 2, 3, 4),
    replaces=Version(-5, 0, 0, 0),
    base_is_required=True,
    linked_inode=11,
    digest="9e",
    mode=0,
    uid=6,
    gid=7,
    atime_ns=8,
    mtime_ns=9,
    is_dated_on_arrival=True,
    create=True,
    exclusive=True,
    append=True,
    keep=0,
    extents=((0, 1), (2, 3)),
    size=3,
    conflict_name=b"copy",
    save=Save(10, b"kept", is_unseen=True),
    expects=Expected("ab", b"/r/.git", "cd", has_index_lock=True),
    lock=HeldLock(b"/db", False, "ef", may_take_again=True),
    is_optional=True,
)
STORED = (
    '{"op": "rename", "path": "/caf\\u00e9", "id": "0123", "destination": "/to", "target": "../up", "flags": 1, '
    '"base": [1, 2, 3, 4], "replaces": [-5, 0, 0, 0], "checked": true, "inode": 11, "digest": "9e", '
    '"mode": 0, "uid": 6, "gid": 7, "atime_ns": 8, '
    '"mtime_ns": 9, "now": true, '
    '"create": true, "exclusive": true, "append": true, "keep": 0, "extents": [[0, 1], [2, 3]], '
    '"size": 3, "conflict_name": "copy", "save": [10, "kept", true], '
    '"expects": ["ab", "/r/.git", "cd", true], "lock": ["/db", false, "ef", true, false], "optional": true}'
)


def test_every_field_has_its_stored_form():
    assert json.dumps(encode_change(EVERYTHING)) == STORED
    assert decode_change(json.loads(STORED)) == EVERYTHING
    assert len(json.loads(STORED)) == len(dataclasses.fields(Change))


def test_defaults_are_left_out():
    assert encode_change(Change(Op.UNLINK, b"/f", id="0123")) == {"op": "unlink", "path": "/f", "id": "0123"}


@pytest.mark.parametrize(
    "damage",
    [{"op": "burn"}, {"path": 5}, {"path": "\u20ac"}, {"base": [1]}, {"base": 1}, {"extents": [[1]]}, {"novel": 1}],
    ids=str,
)
def test_a_damaged_change_is_refused(damage):
    with pytest.raises(ValueError):
        decode_change(json.loads(STORED) | damage)


@pytest.mark.parametrize("stored", [None, [], {}, {"op": "unlink", "path": "/f"}], ids=str)
def test_what_is_no_change_is_refused(stored):
    with pytest.raises(ValueError):
        decode_change(stored)
