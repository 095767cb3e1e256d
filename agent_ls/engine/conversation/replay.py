"""Converts a stored conversation into the events of live turns, so that a frontend needs only one renderer."""

from collections.abc import Callable, Iterator

import msgspec

from agent_ls.engine.conversation.todos import is_todo_update, parse_todos
from agent_ls.engine.tool_events import build_finished_event, build_started_event
from agent_ls.events import Event, Failure, MessageJoined, Plan, Reasoning, Text, TurnEnded, TurnStarted
from agent_ls.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from agent_ls.store.sessions import SessionStore, StoredTurn


def replay_conversation(
    store: SessionStore,
    session_id: str,
    render_diff: Callable[[int, str], str] | None,
    max_turns: int | None,
    *,
    is_running: bool,
) -> Iterator[Event]:
    """Yield the events of a session's turns, or of its last `max_turns`. Undone turns are omitted.

    `render_diff` returns the diff of a call from the turn id and the call id. If `is_running`, the last turn gets no
    `TurnEnded`.
    """
    turns_by_start = {turn.head_before: turn for turn in store.list_turns(session_id) if turn.in_conversation}
    start_id = list(turns_by_start)[-max_turns] if max_turns and len(turns_by_start) > max_turns else None
    turn: StoredTurn | None = None
    is_turn_open = False
    expects_prompt = False
    latest_text = ""
    calls: dict[str, ToolCall] = {}
    head = store.get_head_id(session_id)
    for entry_id, parent_id, entry in store.load_entries_with_ids(head, after_id=start_id or 0):
        if parent_id in turns_by_start:
            if is_turn_open:
                yield _build_ended_event(turn, latest_text)
            turn = turns_by_start[parent_id]
            is_turn_open = expects_prompt = True
            latest_text = ""
            yield TurnStarted(turn.number, turn.prompt)
        if isinstance(entry, UserMessage) and entry.request is not None:
            if turn is None:  # The entries were copied from another session, without its turns.
                if is_turn_open:
                    yield _build_ended_event(None, latest_text)
                is_turn_open = True
                latest_text = ""
                yield TurnStarted(0, entry.request)
            elif not expects_prompt:
                yield MessageJoined(entry.request)
            expects_prompt = False
        elif isinstance(entry, AssistantMessage):
            latest_text = entry.text or latest_text
            calls = {call.id: call for call in entry.calls}
            yield from _replay_reply(entry, f"stored-{entry_id}")
        elif (
            isinstance(entry, ToolResult) and (call := calls.get(entry.call_id)) and call.parse_arguments() is not None
        ):
            if is_todo_update(entry):
                yield Plan(parse_todos(call))
            yield build_finished_event(entry, render_diff(turn.id, call.id) if turn and render_diff else "")
    # A turn starts before its prompt is stored, so a running turn may have no entry yet.
    empty_turn = turns_by_start.get(head) if is_running else None
    if is_turn_open and (empty_turn or not is_running):
        yield _build_ended_event(turn, latest_text)
    if empty_turn:
        yield TurnStarted(empty_turn.number, empty_turn.prompt)


def _replay_reply(reply: AssistantMessage, message_id: str) -> Iterator[Event]:
    """Yield the reasoning, the text and the start of each well-formed call in `reply`."""
    if reply.reasoning:
        yield Reasoning(message_id, reply.reasoning)
    if reply.text:
        yield Text(message_id, reply.text)
    for call in reply.calls:
        if (arguments := call.parse_arguments()) is not None:
            yield build_started_event(call, arguments)


def _build_ended_event(turn: StoredTurn | None, text: str) -> TurnEnded:
    """Return the `TurnEnded` event for the stored outcome of `turn`. Without an outcome, the reason is `done`."""
    outcome = msgspec.json.decode(turn.outcome) if turn and turn.outcome else {}
    error = Failure(**outcome["error"]) if outcome.get("error") else None
    return TurnEnded(outcome.get("reason", "done"), text, error, outcome.get("verification"))
