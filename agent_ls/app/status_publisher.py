"""Keeps a frontend's copy of the status up to date as events arrive."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from agent_ls import events

_STREAMING_EVENTS = events.Text | events.Reasoning | events.ToolOutput | events.Progress


class StatusPublisher[StatusType]:
    """Calls `publish` with the result of `read_status` whenever that has changed. A burst of events causes one read.

    `start_task` runs a coroutine in the background, so that the frontend handles its errors and cancels it on exit.
    """

    def __init__(
        self,
        read_status: Callable[[], Awaitable[StatusType]],
        publish: Callable[[StatusType], None],
        start_task: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self._read_status = read_status
        self._publish = publish
        self._start_task = start_task
        self._is_scheduled = False
        self._task: asyncio.Task[None] | None = None
        self._published_status: StatusType | None = None

    def handle_event(self, event: events.Event) -> None:
        """Schedule an update, unless `event` only streams text or progress."""
        if not isinstance(event, _STREAMING_EVENTS):
            self.schedule_update()

    def schedule_update(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self._task = self._start_task(self._update_status())

    async def wait_for_update(self) -> None:
        """Wait until the last scheduled update is done."""
        if self._task:
            await asyncio.wait([self._task])

    async def _update_status(self) -> None:
        self._is_scheduled = False
        status = await self._read_status()
        if status != self._published_status:
            self._published_status = status
            self._publish(status)
