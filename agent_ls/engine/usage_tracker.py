"""Records the tokens and cost of a turn's model requests, and enforces `max_cost`."""

import asyncio
import contextlib
import copy
import dataclasses
from collections.abc import AsyncIterator

from agent_ls.events import Event, EventSink, RequestUsage
from agent_ls.messages import Usage
from agent_ls.providers.base import BudgetExceededError, Model, Prompt
from agent_ls.store.sessions import SessionStore


class UsageTracker:
    """The usage and budget of one turn. Every model request goes through it."""

    def __init__(self, store: SessionStore, turn_id: int, max_cost: float | None, emit: EventSink) -> None:
        self._store = store
        self._turn_id = turn_id
        self._max_cost = max_cost
        self._emit = emit
        self._root = self
        self._total = Usage()
        self._parent_call_id: str | None = None
        self._reservations: dict[asyncio.Event, float] = {}
        """The maximum cost of each running request, by the event that is set when it ends. Subagents share it."""

    def create_child(self, call_id: str) -> UsageTracker:
        """Return a tracker that shares this budget, and attributes usage and events to the `task` call `call_id`."""
        child = copy.copy(self)
        child._parent_call_id = call_id
        return child

    def emit(self, event: Event) -> None:
        """Send `event` to the frontend, with `parent` set if this tracker belongs to a subagent."""
        if self._parent_call_id and not event.parent:
            event = dataclasses.replace(event, parent=self._parent_call_id)
        self._emit(event)

    @property
    def total(self) -> Usage:
        """The usage of the whole turn, subagents included."""
        return self._root._total

    def record_usage(self, model_id: str, usage: Usage) -> None:
        """Add `usage` to the total and to the store."""
        self._root._total += usage
        self._store.record_usage(self._turn_id, model_id, usage, self._parent_call_id)

    def report_usage(self, model_id: str, usage: Usage) -> None:
        """Record `usage`, and send it to the frontend."""
        self.record_usage(model_id, usage)
        self.emit(RequestUsage(usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.cost))

    def check_budget(self) -> float | None:
        """Return the remaining dollars, or None if there is no limit. Raise `BudgetExceededError` if none remain."""
        if self._max_cost is None:
            return None
        if self.total.cost is None:
            raise BudgetExceededError(
                "The cost of a request is unknown, so max_cost cannot be enforced.", fix="Set the model's prices."
            )
        if self.total.cost >= self._max_cost:
            raise BudgetExceededError(f"The turn has cost ${self.total.cost:.4f}, and max_cost is ${self._max_cost:g}.")
        return self._max_cost - self.total.cost

    @contextlib.asynccontextmanager
    async def reserve_budget(self, model: Model, prompt: Prompt) -> AsyncIterator[float | None]:
        """Reserve the maximum cost of one request, and yield the dollars that it may spend (None without a limit).

        Waits for running requests to end unless the remaining budget covers their combined maximum cost.
        """
        max_request_cost = 0 if self._max_cost is None else await model.estimate_max_cost(prompt)
        while (available := self.check_budget()) is not None:
            available -= sum(self._reservations.values())
            if max_request_cost <= available or not self._reservations:
                break
            await next(iter(self._reservations)).wait()
        request_ended = asyncio.Event()
        self._reservations[request_ended] = max_request_cost
        try:
            yield available
        finally:
            del self._reservations[request_ended]
            request_ended.set()
