"""`sandboxmount status --json`, whose keys are public."""

import re

from tests.daemon.support import park, status_of
from tests.harness.servers import REPOSITORY


def test_the_json_has_exactly_the_documented_keys(place):
    mount = place("local", "--write-back", "--cache-size=5M")
    park(mount, {"a": b"A"})
    mount.start()
    report = status_of(mount)
    manual = (REPOSITORY / "docs/commands.md").read_text().partition("## status")[2].partition("## sync")[0]
    assert set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]*", manual, re.M)))) == report.keys()
    assert report.pop("freshness") in ("live", "ttl")
    assert 0 < report.pop("cache_bytes") < 1 << 20
    assert report == {
        "mountpoint": str(mount.path),
        "source": mount.box.source,
        "error": None,
        "provider": "local",
        "sandbox": "local",
        "pid": mount.daemon.pid,
        "log": None,
        "root": mount.box.root,
        "read_only": False,
        "write_back": True,
        "offline": False,
        "local_names": [],
        "local_store": None,
        "forwards": [],
        "link": "up",
        "link_reason": None,
        "down_since": None,
        "remote": "batched",
        "limits": [],
        "events": "on",
        "watchers": 0,
        "unsent_changes": 0,
        "unsent_bytes": 0,
        "queue_full": False,
        "parked": 1,
        "conflicts": [],
        "replaced": [],
        "tracked": [],
        "history_error": None,
        "hidden_from_git": [],
        "advice": [],
        "cache_limit": 5 << 20,
        "deletes_at": None,
    }
