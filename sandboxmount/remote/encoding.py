"""A change as JSON: the form that journals store and the batch script reads. docs/internals/journal.md describes it.

The keys are written out here so that renaming a field of `Change` cannot alter what users have stored.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from sandboxmount.remote.changes import Change, Expected, HeldLock, Op, Save
from sandboxmount.remote.model import Version


def _exactly(kind: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if type(value) is not kind:
            raise ValueError(f"{value!r} is not of type {kind.__name__}")
        return value

    return check


_text, _integer, _boolean = _exactly(str), _exactly(int), _exactly(bool)


def _bytes(value: Any) -> Any:
    return _text(value).encode("latin-1")


def _version(value: Any) -> Version:
    return Version._make(map(_integer, value))


def _extents(value: Any) -> tuple[tuple[int, int], ...]:
    return tuple((_integer(start), _integer(end)) for start, end in value)


def _save(value: Any) -> Save:
    called_at_ns, name, is_unseen, *moved_to = value
    return Save(
        _integer(called_at_ns), None if name is None else _bytes(name), _boolean(is_unseen), *map(_bytes, moved_to)
    )


def _expected(value: Any) -> Expected:
    meaning, directory, checkout, has_index_lock = value
    return Expected(_text(meaning), _bytes(directory), _text(checkout), _boolean(has_index_lock))


def _held_lock(value: Any) -> HeldLock:
    path, is_flock, fence, may_take_again, covers_bytes = value
    return HeldLock(_bytes(path), _boolean(is_flock), _text(fence), _boolean(may_take_again), _boolean(covers_bytes))


def _encode(value: Any) -> Any:
    """Bytes become Latin-1 text, which loses nothing."""
    if isinstance(value, Save) and not value.moved_to:
        return [_encode(each) for each in value[:-1]]
    if isinstance(value, Save | Expected | HeldLock):
        return [_encode(each) for each in value]
    return value.decode("latin-1") if isinstance(value, bytes) else value


class _Field(NamedTuple):
    attribute: str
    decode: Callable[[Any], Any]
    default: object = None  # The key is left out when the attribute has this value.


_FIELDS = {
    "op": _Field("op", Op),
    "path": _Field("path", _bytes),
    "id": _Field("id", _text),
    "destination": _Field("destination", _bytes),
    "target": _Field("target", _bytes),
    "flags": _Field("flags", _integer, 0),
    "base": _Field("base", _version),
    "replaces": _Field("replaces", _version),
    "checked": _Field("base_is_required", _boolean, False),
    "inode": _Field("linked_inode", _integer, 0),
    "digest": _Field("digest", _text),
    "mode": _Field("mode", _integer),
    "uid": _Field("uid", _integer),
    "gid": _Field("gid", _integer),
    "atime_ns": _Field("atime_ns", _integer),
    "mtime_ns": _Field("mtime_ns", _integer),
    "now": _Field("is_dated_on_arrival", _boolean, False),
    "create": _Field("create", _boolean, False),
    "exclusive": _Field("exclusive", _boolean, False),
    "append": _Field("append", _boolean, False),
    "keep": _Field("keep", _integer),
    "extents": _Field("extents", _extents, ()),
    "size": _Field("size", _integer, 0),
    "conflict_name": _Field("conflict_name", _bytes),
    "save": _Field("save", _save),
    "expects": _Field("expects", _expected),
    "lock": _Field("lock", _held_lock),
    "optional": _Field("is_optional", _boolean, False),
}
_REQUIRED = frozenset({"op", "path", "id"})


def encode_change(change: Change) -> dict[str, Any]:
    encoded = {}
    for key, field in _FIELDS.items():
        if (value := getattr(change, field.attribute)) != field.default:
            encoded[key] = _encode(value)
    return encoded


def decode_change(encoded: object) -> Change:
    """Raises ValueError for anything that `encode_change` could not have made."""
    if not (isinstance(encoded, dict) and _REQUIRED <= encoded.keys() <= _FIELDS.keys()):
        raise ValueError("it does not have the fields of a change")
    try:
        return Change(**{_FIELDS[key].attribute: _FIELDS[key].decode(value) for key, value in encoded.items()})
    except TypeError as error:
        raise ValueError(str(error)) from error
