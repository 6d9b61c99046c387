from tests.daemon.support import local, place, started  # noqa: F401
