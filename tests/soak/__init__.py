"""The long runs behind `make soak`: the model test at length, and many clients at once."""

import tests.conftest  # noqa: F401 (It points both SDKs away from the public providers.)
