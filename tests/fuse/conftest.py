import sandboxmount.fuse  # noqa: F401  # Before any test imports pyfuse3.
from tests.harness.fixtures import make_box  # noqa: F401
