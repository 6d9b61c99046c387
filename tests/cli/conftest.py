from tests.daemon.support import local, place, started  # noqa: F401
from tests.harness.fixtures import make_box  # noqa: F401
