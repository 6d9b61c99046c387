from tests.live.support import make_box  # noqa: F401
