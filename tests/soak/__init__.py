"""The long runs behind `make soak`: the model tests at length, one database on both sides, and many clients at once."""

import tests.conftest  # noqa: F401 (It points both SDKs away from the public providers.)
