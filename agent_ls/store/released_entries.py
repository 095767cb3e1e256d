"""Derives typed fields for history entries that earlier releases stored as text alone.

The literals here describe stored data. They must not change when the engine's messages are reworded.
"""

import re

from agent_ls.messages import Json, NoteTopic

_NOTE_PREFIXES: dict[NoteTopic, tuple[str, ...]] = {
    "posture": ("[Posture: plan. ", "[The plan posture has ended. "),
    "goal": ("[The user's standing goal: ",),
    "mcp": ("[MCP servers:",),
}


def upgrade_entry(entry: Json) -> Json:
    """Add `topic`, `exit_code` or `todo_items` to the decoded `entry` if only its text has them, and return it."""
    match entry:
        case {"type": "user", "text": text} if "request" not in entry and "topic" not in entry:
            topics = (topic for topic, prefixes in _NOTE_PREFIXES.items() if text.startswith(prefixes))
            entry["topic"] = next(topics, None)
        case {"type": "result", "name": "bash", "status": "error", "output": output} if "exit_code" not in entry:
            if status_line := re.search(r"(?m)^Exit code (\d+)\.$", output):
                entry["exit_code"] = int(status_line[1])
        case {"type": "epoch"}:
            for message in entry.get("carried", ()):
                upgrade_entry(message)
            if items := re.findall(r"(?m)^- \[(pending|in_progress|completed)\] (.*)", entry.get("todos", "")):
                entry["todo_items"] = [{"content": content, "status": status} for status, content in items]
    return entry
