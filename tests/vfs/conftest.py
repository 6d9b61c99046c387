from tests.live.support import calls, make_box, no_errors_logged  # noqa: F401
