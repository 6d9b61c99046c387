from tests.live.support import calls, make_box  # noqa: F401
