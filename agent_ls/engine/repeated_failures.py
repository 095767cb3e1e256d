"""Detects a model that repeats the same failing tool call without making progress."""

import json
from collections import Counter

from agent_ls.messages import ToolCall

MAX_REPEATED_FAILURES = 5

_CallKey = tuple[str, str]


class RepeatedFailureDetector:
    """Counts the failures of identical calls since the agent last made progress."""

    def __init__(self) -> None:
        self._failure_counts: Counter[_CallKey] = Counter()
        self._failed_in_reply: set[_CallKey] = set()
        self._successful_writes: set[_CallKey] = set()

    def find_stuck_tool(self) -> str | None:
        """Return the tool name of a call that has failed `MAX_REPEATED_FAILURES` times, if any."""
        counts = self._failure_counts.items()
        return next((name for (name, _), count in counts if count >= MAX_REPEATED_FAILURES), None)

    def start_reply(self) -> None:
        self._failed_in_reply.clear()

    def record_progress(self) -> None:
        """Reset all counts, because a call that failed before may now succeed."""
        self._failure_counts.clear()

    def record_success(self, call: ToolCall, *, read_only: bool) -> None:
        """Reset the count of `call`.

        The first success of a call that may write is progress even if no workspace file changed, as after an install.
        """
        key = _get_call_key(call)
        self._failure_counts.pop(key, None)
        if not read_only and key not in self._successful_writes:
            self._successful_writes.add(key)
            self.record_progress()

    def record_failure(self, call: ToolCall) -> int:
        """Return how often `call` has failed. Duplicates in one reply count once: the model saw no error between."""
        key = _get_call_key(call)
        if key not in self._failed_in_reply:
            self._failed_in_reply.add(key)
            self._failure_counts[key] += 1
        return self._failure_counts[key]


def _get_call_key(call: ToolCall) -> _CallKey:
    """Return the tool name and the arguments, normalized so that key order and whitespace do not matter."""
    arguments = call.parse_arguments()
    return call.name, call.arguments if arguments is None else json.dumps(arguments, sort_keys=True)
