"""Entries that earlier releases stored as text alone are read with their typed fields."""

import contextlib
import json

import pytest

from agent_ls.engine import tool_events
from agent_ls.engine.conversation.conversation import StoredConversation
from agent_ls.events import Todo
from agent_ls.messages import UserMessage
from agent_ls.store.database import Database
from agent_ls.store.sessions import SessionStore

EPOCH = {"type": "epoch", "model": "custom/m", "system": "", "tools": []}


@pytest.fixture
def load_entry(tmp_path):
    with contextlib.closing(Database(tmp_path / "state")) as database:

        def load_entry(body):
            """Return a conversation whose only stored entry is the JSON object `body`."""
            sessions = SessionStore(database)
            sessions.create_session_with_entries("session", "title", [UserMessage("")])
            database.execute("UPDATE entries SET body = ?", json.dumps(body))
            conversation = StoredConversation(sessions, "session")
            conversation.refresh()
            return conversation

        yield load_entry


def test_todo_list_of_compacted_session_is_restored(load_entry):
    conversation = load_entry(EPOCH | {"todos": "- [completed] Read\n- [pending] Write"})
    assert conversation.todos == (Todo("Read", "completed"), Todo("Write", "pending"))


def test_failed_command_keeps_its_exit_code(load_entry):
    body = {"type": "result", "call_id": "1", "name": "bash", "output": "text\nExit code 3.", "status": "error"}
    (result,) = load_entry(body).messages
    assert (result.exit_code, tool_events.build_finished_event(result).summary) == (3, "exit 3")


@pytest.mark.parametrize(
    ("topic", "text"),
    [
        ("posture", "[Posture: plan. The workspace is read-only now.]"),
        ("posture", "[The plan posture has ended. You may change files and run commands.]"),
        ("goal", "[The user's standing goal: ship]"),
        ("mcp", "[MCP servers:\n- helper is starting.]"),
    ],
)
def test_carried_note_is_superseded_but_not_repeated(topic, text, load_entry):
    conversation = load_entry(EPOCH | {"carried": [{"type": "user", "text": text}]})
    conversation.update_note(topic, text, default="default")
    conversation.update_note(topic, "default", default="default")
    assert [message.text for message in conversation.messages] == [text, "default"]


def test_request_that_resembles_a_note_has_no_topic(load_entry):
    text = "[The user's standing goal: ship]"
    assert load_entry({"type": "user", "text": text, "request": text}).messages == [UserMessage(text, request=text)]
