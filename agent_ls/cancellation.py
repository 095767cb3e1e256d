"""Protects work that must not be left half done from task cancellation."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any


async def wait_deferring_cancellation(
    task: asyncio.Future[Any], on_cancel: Callable[[], object] | None = None
) -> asyncio.CancelledError | None:
    """Wait until `task` is done, and call `on_cancel` each time that the caller is cancelled meanwhile.

    Return the caller's last `CancelledError`, which it must raise after its cleanup, or None if there was none.
    """
    cancellation: asyncio.CancelledError | None = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
            if on_cancel:
                on_cancel()
    return cancellation


async def run_uninterrupted[T](work: Awaitable[T]) -> T:
    """Return the result of `work`. If the caller is cancelled, let `work` finish before raising `CancelledError`."""
    task = asyncio.ensure_future(work)
    if cancellation := await wait_deferring_cancellation(task):
        raise cancellation from task.exception()
    return task.result()
