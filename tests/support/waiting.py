"""Polling for a condition. Tests wait with these functions, and never sleep for a fixed time."""

import asyncio
import time

DEFAULT_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.01


def _check_deadline(deadline, timeout_seconds, describe_state):
    if time.monotonic() > deadline:
        state = f"\n{describe_state()}" if describe_state else ""
        raise AssertionError(f"The condition was still false after {timeout_seconds} seconds.{state}")


def wait_until(condition, *, timeout_seconds=DEFAULT_TIMEOUT_SECONDS, describe_state=None):
    """Return the first true result of `condition()`. On a timeout, fail with the text of `describe_state()`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        _check_deadline(deadline, timeout_seconds, describe_state)
        time.sleep(_POLL_INTERVAL_SECONDS)
    return result


async def wait_until_async(condition, *, timeout_seconds=DEFAULT_TIMEOUT_SECONDS, describe_state=None):
    """The same as `wait_until`, but the event loop runs between polls."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        _check_deadline(deadline, timeout_seconds, describe_state)
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    return result
