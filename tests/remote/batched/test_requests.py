"""The exact JSON of each request to the script."""

import json

import pytest

from sandboxmount.remote import Change, Op, Version
from sandboxmount.remote.batched import requests
from sandboxmount.remote.transport import Part, Step

PATH = b"/caf\xe9"
WRITE = Change(Op.WRITE, PATH, id="01", base=Version(1, 2, 3, 4), base_is_required=True, extents=((0, 5),), size=5)
STEPS = [Step(WRITE, parts=(Part("part.0", 5),)), Step(Change(Op.UNLINK, b"/f", id="02"))]


@pytest.mark.parametrize(
    ("head", "sent"),
    [
        (requests.hello(PATH, "me"), '{"call": "hello", "path": "/café", "owner": "me"}'),
        (requests.stat(PATH), '{"call": "stat", "path": "/café"}'),
        (
            requests.scan([PATH], 7, True),
            '{"call": "scan", "directories": ["/café"], "most": 250000, "budget": 7, "descend": true, "skip": []}',
        ),
        (requests.read(PATH, 1, 2), '{"call": "read", "path": "/café", "offset": 1, "length": 2}'),
        (requests.pack([(PATH, 9)]), '{"call": "pack", "files": [["/café", 9]]}'),
        (requests.usage(PATH), '{"call": "usage", "path": "/café"}'),
        (requests.count(PATH, 3), '{"call": "count", "path": "/café", "limit": 3}'),
        (
            requests.apply(STEPS, 1.5, ("00",)),
            '{"call": "apply", "steps": [{"op": "write", "path": "/café", "id": "01", "base": [1, 2, 3, 4], '
            '"checked": true, "extents": [[0, 5]], "size": 5, "plan": "create,missing apply,file,based ESTALE", '
            '"whole": true, "parts": [["part.0", 5]]}, '
            '{"op": "unlink", "path": "/f", "id": "02", "plan": "apply", "whole": false, "parts": []}], '
            '"expires": 1.5, "forget": ["00"]}',
        ),
        (requests.tidy(("00",)), '{"call": "tidy", "forget": ["00"]}'),
    ],
    ids=lambda value: value["call"] if isinstance(value, dict) else "",
)
def test_a_request_has_its_exact_form(head, sent):
    assert json.dumps(head, ensure_ascii=False) == sent
