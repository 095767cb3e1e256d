"""Converts tool calls to ACP `tool_call` and `tool_call_update` updates, with locations, diffs and output."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from agent_ls.app.transcript import ToolCallView, get_check_id
from agent_ls.events import Approval
from agent_ls.messages import Json
from agent_ls.text import format_code_block, to_one_line

if TYPE_CHECKING:
    from agent_ls.app.facade.workspace import FileChange

_MAX_LIVE_OUTPUT_CHARACTERS = 4000
_MAX_LISTED_SUBAGENT_CALLS = 12
_MAX_DIFF_COUNT = 30
_MAX_DIFF_CHARACTERS = 1_000_000
_UNREPORTED_TOOLS = ("todo_write", "question")
"""The client shows these calls as a plan and as a question instead."""


class ToolCallReporter:
    """Reports the tool calls of one session to the client."""

    def __init__(self, send_update: Callable[..., None], to_client_path: Callable[[str], str]) -> None:
        """`to_client_path` converts a path from a call's arguments to the absolute path that the client uses."""
        self._send_update = send_update
        self._to_client_path = to_client_path
        self._acp_ids: dict[str, str] = {}
        """The `toolCallId` of each running call that was reported, by `ToolCallView.id`."""
        self._used_acp_ids: set[str] = set()

    def report_start(self, call: ToolCallView) -> None:
        """Report `call`. A subagent's read-only call is only listed in the content of its parent."""
        if call.parent:
            recent_calls = call.parent.children[-_MAX_LISTED_SUBAGENT_CALLS:]
            self._replace_content(call.parent.id, "\n".join(map(_format_title, recent_calls)))
        if call.name not in _UNREPORTED_TOOLS and not (call.parent and call.kind in ("read", "search", "think")):
            self._send_new_call(call)

    def report_output(self, call: ToolCallView) -> None:
        self._replace_content(call.id, call.output[-_MAX_LIVE_OUTPUT_CHARACTERS:])

    def report_end(self, call: ToolCallView, diff_blocks: Sequence[Json]) -> None:
        """Send the final status and content. A successful read, or edit with `diff_blocks`, omits its output."""
        acp_id = self._acp_ids.pop(call.id, None)
        if not acp_id:
            return
        succeeded = call.status == "ok"
        is_output_redundant = succeeded and (call.kind == "read" or (call.kind == "edit" and diff_blocks))
        content = list(diff_blocks)
        if call.output and not is_output_redundant:
            content.append(build_code_content(call.output))
        status = "completed" if succeeded else "failed"
        self._send_update("tool_call_update", toolCallId=acp_id, status=status, content=content)

    def build_pending_call(
        self, approval: Approval, running_calls: Mapping[str, ToolCallView], diff_blocks: Sequence[Json]
    ) -> Json:
        """Return the `toolCall` field of the permission request for `approval`. Report the call first if needed."""
        call = running_calls.get(approval.id) or running_calls.get(get_check_id(approval.subject))
        if call and call.id not in self._acp_ids:
            self._send_new_call(call)
        call = call or ToolCallView(approval.id, approval.tool, to_one_line(approval.subject))
        content = list(diff_blocks)
        if not diff_blocks:
            if approval.subject != call.title:  # The title is truncated, and the user must see the whole subject.
                content.append(build_code_content(approval.subject))
            content.append(build_code_content(approval.reason))
        fields = self._build_call_fields(call, self._acp_ids.get(call.id, call.id))
        return fields | {"status": "pending", "content": content}

    def report_permission_outcome(self, acp_id: str, *, is_allowed: bool) -> None:
        if acp_id not in self._acp_ids.values():  # No call will end, as in an approval to read an attachment.
            self._send_update("tool_call_update", toolCallId=acp_id, status="completed" if is_allowed else "failed")
        elif is_allowed:
            self._send_update("tool_call_update", toolCallId=acp_id, status="in_progress")

    def build_diff_blocks(self, changes: Sequence[FileChange]) -> list[Json]:
        """Return diff blocks for `changes`, limited in count and size because each contains two whole texts."""
        small_changes = [
            change for change in changes if len(change.old or "") + len(change.new or "") <= _MAX_DIFF_CHARACTERS
        ]
        blocks = [
            self.build_diff_block(change.path, change.old, change.new) for change in small_changes[:_MAX_DIFF_COUNT]
        ]
        if omitted_count := len(changes) - len(blocks):
            blocks.append(build_code_content(f"Changed files not shown here: {omitted_count}. Use /diff to see them."))
        return blocks

    def build_diff_block(self, path: str, old_text: str | None, new_text: str | None) -> Json:
        """Return a diff block. `old_text` is None for a new file, and `new_text` for a deleted one."""
        return {"type": "diff", "path": self._to_client_path(path), "oldText": old_text, "newText": new_text or ""}

    def _send_new_call(self, call: ToolCallView) -> None:
        # A `toolCallId` must be unique in the session, but some providers reuse call ids in each reply.
        acp_id = f"{call.id}-{len(self._used_acp_ids)}" if call.id in self._used_acp_ids else call.id
        self._acp_ids[call.id] = acp_id
        self._used_acp_ids.add(acp_id)
        self._send_update("tool_call", **self._build_call_fields(call, acp_id), status="in_progress")

    def _build_call_fields(self, call: ToolCallView, acp_id: str) -> Json:
        line = call.arguments.get("offset")
        line_field = {"line": line} if type(line) is int and 0 < line < 2**31 else {}
        return {
            "toolCallId": acp_id,
            "title": _format_title(call),
            "name": call.name,
            "kind": call.kind,
            "locations": [{"path": self._to_client_path(path), **line_field} for path in call.paths],
            "rawInput": call.arguments,
        }

    def _replace_content(self, call_id: str, text: str) -> None:
        if acp_id := self._acp_ids.get(call_id):
            self._send_update("tool_call_update", toolCallId=acp_id, content=[build_code_content(text)])


def _format_title(call: ToolCallView) -> str:
    if call.kind == "execute" and call.name != "job" and call.title:
        return call.title
    name = call.name if call.name.startswith("mcp") else call.name.replace("_", " ").capitalize()
    return f"{name} {call.title}".strip()


def build_code_content(text: str) -> Json:
    """Return a content block with `text` in a code fence, so that the client does not render it as Markdown."""
    return {"type": "content", "content": {"type": "text", "text": format_code_block(text)}}
