from tests.harness.fixtures import make_box  # noqa: F401
