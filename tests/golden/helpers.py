"""Comparison with the files in `expected/`, and the only import of `tests.support` in the golden tests.

The golden tests pin the released interfaces: names, structure and machine-readable values, but no text for humans.
They use public names and real processes only. `UPDATE_GOLDEN=1 pytest tests/golden` rewrites the expected files.
"""

import json
import os
import sys
from pathlib import Path

from tests.support.model_server import call_tool as build_tool_call
from tests.support.model_server import reply_error as build_error_reply
from tests.support.model_server import reply_text as build_text_reply

__all__ = ["build_error_reply", "build_text_reply", "build_tool_call"]

EXECUTABLE = str(Path(sys.executable).with_name("agent-ls"))
EXPECTED_DIRECTORY = Path(__file__).with_name("expected")
ENUM_KEYS = frozenset(
    {"type", "kind", "status", "state", "level", "posture", "thinking", "behavior", "route", "version", "exit_code"}
    | {"name", "tool", "class", "decision", "workflow", "node", "phase"}
)
TURN_END_REASONS = ("done", "failed", "needs_input", "limit", "cancelled")


def assert_golden_text(file_name, actual_text):
    """Assert that `actual_text` equals the expected file `file_name`. With UPDATE_GOLDEN=1, write that file first."""
    path = EXPECTED_DIRECTORY / file_name
    if os.environ.get("UPDATE_GOLDEN") == "1":
        path.write_text(actual_text, encoding="utf-8")
    assert actual_text == path.read_text(encoding="utf-8"), f"{file_name} differs. If intended, set UPDATE_GOLDEN=1."


def assert_golden_json(name, actual_value):
    """Compare `actual_value` with `expected/{name}.json`, ignoring the order of object keys."""
    assert_golden_text(f"{name}.json", json.dumps(actual_value, indent=1, sort_keys=True) + "\n")


def get_shape(value, key=None):
    """Return the JSON `value` with each scalar replaced by its type, and each array by its distinct item shapes.

    Nulls, turn end reasons, and scalars whose `key` is in `ENUM_KEYS` keep their value.
    """
    if isinstance(value, dict):
        return {item_key: get_shape(item, item_key) for item_key, item in value.items()}
    if isinstance(value, list):
        shapes = {json.dumps(get_shape(item), sort_keys=True) for item in value}
        return [json.loads(shape) for shape in sorted(shapes)]
    if value is None or key in ENUM_KEYS or (key == "reason" and value in TURN_END_REASONS):
        return value
    return {bool: "<boolean>", int: "<number>", float: "<number>", str: "<string>"}[type(value)]


def script_editing_turn(model_server, project):
    """Create `app.py` in `project`, and script a turn that writes a todo list, reads, edits and runs a command."""
    (project / "app.py").write_text("value = 1\n")
    model_server.set_replies(
        build_tool_call("todo_write", todos=[{"content": "Change the value", "status": "completed"}]),
        build_tool_call("read", path="app.py"),
        build_tool_call("edit", path="app.py", old_string="1", new_string="2"),
        build_tool_call("bash", command="printf ok"),
        build_text_reply("Changed."),
    )


def write_pausing_workflow(model_server, project):
    """Create the workflow `pausing` in `project`, and script a run of it that ends with `needs_input`."""
    directory = project / ".agents" / "workflows"
    directory.mkdir(parents=True)
    (directory / "pausing.toml").write_text(
        '[nodes.draft]\nnext = "gate"\nsave = "draft.md"\n'
        '[nodes.gate]\nkind = "judge"\nroutes = { accept = "done", pause = "needs_input" }\n'
    )
    model_server.set_replies(
        build_text_reply("A draft."), build_tool_call("route", route="pause", message="Which one?")
    )
