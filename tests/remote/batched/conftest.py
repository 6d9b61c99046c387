from tests.harness.fixtures import python3  # noqa: F401
