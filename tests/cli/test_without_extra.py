"""An install that lacks the `daytona-v0` extra, as the one that `make test-lowest` makes does."""

import importlib.util
import uuid

from tests.daemon.support import refused


def test_an_unknown_uuid_says_how_to_install_the_extra_only_if_it_is_missing(place):
    mount = place("daytona")
    done = mount.cli(str(uuid.UUID(int=1)), mount.path)
    refused(done, 3, "there is no sandbox")
    assert ("[daytona-v0]" in done.stderr) == (importlib.util.find_spec("daytona_api_client_async") is None)
