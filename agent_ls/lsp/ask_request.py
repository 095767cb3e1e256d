"""The request of an `agent-ls.ask` command: a prompt, and the code and diagnostics that are attached to it."""

import asyncio
import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from agent_ls.app.facade.config import ActionSettings
from agent_ls.app.facade.edits import try_merge_texts
from agent_ls.app.facade.workspace import extract_symbols
from agent_ls.errors import AgentError, UsageError
from agent_ls.frontend import Attachment, Excerpt
from agent_ls.lsp.connection import Connection
from agent_ls.lsp.documents.comment_requests import find_comment_requests
from agent_ls.lsp.documents.store import Document
from agent_ls.lsp.handlers.params import AskParams, Range
from agent_ls.lsp.ui.diagnostics import DIAGNOSTIC_SOURCE
from agent_ls.messages import Image

Attachments = list[Attachment | Excerpt | Image]

MAX_DIAGNOSTICS = 50
_CONTEXT_LINE_COUNT = 15
_MAX_DEFINITION_LINES = 400
_BUILTIN_ACTIONS = {
    "explain": ActionSettings("Explain the selected code. Change nothing.", "Explain this", read_only=True),
    "fix": ActionSettings(
        "Fix the selected code: the diagnostics that come with it, or else the faults that you find.", "Fix this"
    ),
    "refactor": ActionSettings(
        "Refactor the selected code to be simpler and clearer, without changing what it does.", "Refactor this"
    ),
    "tests": ActionSettings(
        "Write tests for the selected code, in the style of the project's tests, and run them.", "Write tests for this"
    ),
    "document": ActionSettings("Document the selected code, in the style of the file.", "Document this"),
}


def merge_with_builtin_actions(configured_actions: Mapping[str, ActionSettings]) -> dict[str, ActionSettings]:
    """Return the built-in actions, extended and overridden by `configured_actions`."""
    return {**_BUILTIN_ACTIONS, **configured_actions}


class _CommentRemoval(NamedTuple):
    document: Document
    old_text: str
    new_text: str


class AskRequest:
    """A prompt, with its action applied and its attachments loaded on demand."""

    def __init__(
        self, params: AskParams, connection: Connection, actions: Mapping[str, ActionSettings], *, is_from_chat: bool
    ) -> None:
        """Raise `UsageError` if `params.action` is not in `actions`."""
        self._params = params
        self._editor = connection.editor
        self._documents = connection.documents
        self.prompt = params.prompt
        self.read_only = params.read_only
        self.session_id = params.session
        if params.action:
            if (action := actions.get(params.action)) is None:
                raise UsageError(f"There is no action {params.action!r}.", fix=f"Use one of: {', '.join(actions)}.")
            self.prompt = f"{action.prompt}\n\n{params.prompt}".strip()
            self.read_only |= action.read_only
        self.is_from_chat = is_from_chat
        """Whether the request was sent from the chat document, in which the user will see the answer."""
        self._attachments: Attachments | None = None
        self._comment_removal: _CommentRemoval | None = None

    async def load_attachments(self) -> Attachments:
        """Return the prompt's attachments. If the prompt is a comment, the first call removes it from the buffer."""
        if self._attachments is None:
            params = self._params
            if params.comment:
                attachments = await self._remove_comment()
            else:
                attachments = await self._attach_location(params.uri, params.range, expand_cursor=True)
            for item in params.context:
                if item.base64 is not None:
                    attachments.append(Image(item.media_type, item.base64))
                elif item.text is not None:
                    attachments.append(Excerpt(item.label, item.text))
                else:
                    attachments += await self._attach_location(item.uri, item.range, include_content=True)
            self._attachments = attachments + self._attach_diagnostics()
        return self._attachments

    async def restore_comment(self) -> None:
        """Reinsert the comment that `load_attachments` removed, so that the user can retry a failed request."""
        if self._comment_removal is None:
            return
        document, old_text, new_text = self._comment_removal
        if document.is_closed:
            return
        current_text = document.text
        if restored_text := await asyncio.to_thread(try_merge_texts, new_text, old_text, current_text):
            with contextlib.suppress(AgentError):
                await self._editor.apply_edit(document.path, current_text, restored_text)

    async def _remove_comment(self) -> Attachments:
        """Remove the nearest comment that matches the prompt, and return the attachments for its location."""
        document = self._documents.by_uri.get(self._params.uri or "")
        expected_line = self._params.range.start.line if self._params.range else 0
        rows = document.lines.rows if document else []
        matches = [
            comment for comment in find_comment_requests(rows, range(len(rows))) if comment.request == self.prompt
        ]
        if not (document and matches):
            raise UsageError("The comment was changed or removed.", fix="Request the code actions again.")
        comment = min(matches, key=lambda comment: abs(comment.start - expected_line))
        old_text = document.text
        new_text = "".join([*rows[: comment.start], comment.remaining_text, *rows[comment.end :]])
        if not await self._editor.apply_edit(document.path, old_text, new_text):
            raise AgentError("The comment could not be removed, because the file was being edited.", fix="Try again.")
        self._comment_removal = _CommentRemoval(document, old_text, new_text)
        line = min(comment.start, max(len(document.lines.rows) - 2, 0))
        position = "on" if comment.remaining_text else "just above"
        note = f"The request was a comment, now removed, {position} line {line + 1}."
        return [_attach_lines(document.path, await _find_enclosing_lines(document, line)), Excerpt("place", note)]

    async def _attach_location(
        self, uri: str | None, selection: Range | None, *, expand_cursor: bool = False, include_content: bool = False
    ) -> Attachments:
        """Return the attachments for `selection` in `uri`.

        If `expand_cursor` is true, a cursor selects its enclosing definition. Without a selection, the content of the
        file is attached if `include_content` is true, and otherwise only its path.
        """
        if (lines := self._documents.get_non_file_lines(uri)) is not None:
            rows = lines.rows
            if selection and not selection.is_cursor:
                rows = rows[selection.line_range.start : selection.line_range.stop]
            return [Excerpt("a buffer that is not a file", "".join(rows))]
        path = self._documents.get_path(uri)
        if path is None:
            return []
        if selection is None:
            if path.is_dir():
                return [Excerpt("folder", str(path))] if include_content else []
            return [Attachment(path, content=include_content)]
        document = self._documents.by_uri.get(uri or "")
        if expand_cursor and document and selection.is_cursor:
            note = Excerpt("place", f"The cursor is on line {selection.start.line + 1}.")
            return [_attach_lines(path, await _find_enclosing_lines(document, selection.start.line)), note]
        return [_attach_lines(path, selection.line_range)]

    def _attach_diagnostics(self) -> Attachments:
        diagnostics = [item for item in self._params.diagnostics if item.source != DIAGNOSTIC_SOURCE]
        lines = [f"line {item.range.start.line + 1}: {item.message}" for item in diagnostics[:MAX_DIAGNOSTICS]]
        return [Excerpt("the editor's diagnostics", "\n".join(lines))] if lines else []


def _attach_lines(path: Path, line_range: range) -> Attachment:
    """Return an attachment of the zero-based `line_range` of `path`."""
    return Attachment(path, (line_range.start + 1, line_range.stop))


async def _find_enclosing_lines(document: Document, line: int) -> range:
    """Return the lines of the innermost multi-line definition that contains `line`, or else the lines around it."""
    symbols = await asyncio.to_thread(extract_symbols, document.path, document.text)
    definitions = [range(symbol.start, symbol.end) for symbol in symbols if symbol.start <= line < symbol.end]
    line_count = document.lines.line_count
    nearby_lines = range(
        max(min(line, line_count - 1) - _CONTEXT_LINE_COUNT, 0), min(line + _CONTEXT_LINE_COUNT + 1, line_count)
    )
    return min(
        (lines for lines in definitions if 1 < len(lines) <= _MAX_DEFINITION_LINES), key=len, default=nearby_lines
    )
