import pytest


@pytest.fixture
def file(box):
    """The sandbox's file "f". With no watch and a `ttl` of 0, every call sees what the agent has just done to it."""
    box.watches.mode = "off"
    return (box.files / "f").put(b"first")
