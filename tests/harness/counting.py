"""Work is counted in function calls, not in seconds."""

import sys


async def count_calls(awaitable):
    """The functions that any task calls until the awaitable is done."""
    count = 0

    def on_event(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    before = sys.getprofile()
    sys.setprofile(on_event)
    try:
        await awaitable
    finally:
        sys.setprofile(before)
    return count
