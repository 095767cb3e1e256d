"""The one queue through which an agent's turns, undos and session switches run in order."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any


class RequestQueue:
    """A first-in, first-out lock that the holding task may acquire again, and that lists the waiting prompts."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._owner: asyncio.Task[Any] | None = None
        self._waiting_prompts: dict[object, str] = {}

    @property
    def is_busy(self) -> bool:
        return self._lock.locked()

    @property
    def waiting_prompts(self) -> list[str]:
        return list(self._waiting_prompts.values())

    @contextlib.asynccontextmanager
    async def acquire(self) -> AsyncIterator[None]:
        """Wait for all earlier requests, and keep later ones waiting until the block ends."""
        task = asyncio.current_task()
        if self._owner is task:
            yield
            return
        async with self._lock:
            self._owner = task
            try:
                yield
            finally:
                self._owner = None

    async def run_request[T](self, prompt: str, run: Callable[[], Awaitable[T]]) -> T | None:
        """List `prompt` as waiting until the queue is free, then return `run()`. Return None if it was withdrawn."""
        key = object()
        self._waiting_prompts[key] = prompt
        try:
            async with self.acquire():
                return None if self._waiting_prompts.pop(key, None) is None else await run()
        finally:
            self._waiting_prompts.pop(key, None)

    def withdraw_prompts(self) -> list[str]:
        """Return the waiting prompts, whose requests will then not run."""
        prompts = self.waiting_prompts
        self._waiting_prompts.clear()
        return prompts
