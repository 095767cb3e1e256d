"""Sends one `workspace/applyEdit`, and determines its outcome from the `didChange` notifications that follow."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from agent_ls.lsp.client import Client
from agent_ls.lsp.documents.lines import Lines
from agent_ls.lsp.documents.store import Document, TextChange
from agent_ls.lsp.documents.text_edits import apply_text_edits, build_workspace_edit

DEBOUNCE_SECONDS = 0.75
"""An upper bound on the time by which editors delay `didChange`: 0.15 s in Neovim, and 0.5 s in eglot."""
_MAX_SEARCHED_STATES = 100


class PendingEdit:
    """An edit that was sent to the editor."""

    def __init__(self, client: Client, document: Document, edits: list[types.TextEdit], expected_lines: Lines) -> None:
        """Send `edits`, which should turn `document` into `expected_lines`. The caller must run `wait_until_final`."""
        self._document = document
        self._edits = edits
        self._expected_rows = expected_lines.rows
        self._original_lines = document.lines.copy()
        self._state_changed = asyncio.Event()
        self.changes: list[TextChange] = []
        """The changes that the editor has reported since the edit was sent."""
        self.was_observed = False
        """Whether the buffer has had the expected text, even if only between two changes of one notification."""
        edit = build_workspace_edit(document, edits, versioned=client.supports_versioned_edits)
        self.response = client.send_request(types.WORKSPACE_APPLY_EDIT, types.ApplyWorkspaceEditParams(edit))
        self.response.add_done_callback(self._handle_response)
        document.listeners.append(self._handle_change)

    @property
    def is_acknowledged(self) -> bool:
        """Whether the editor has responded with `applied: true`."""
        with contextlib.suppress(JsonRpcException, asyncio.InvalidStateError):
            result = self.response.result()
            return isinstance(result, dict) and result.get("applied") is True
        return False

    async def wait_until_final(self) -> None:
        """Wait, without a timeout, until the edit has been observed or can no longer be applied."""
        try:
            await self._wait_until(self.response.done)
            if self.is_acknowledged:
                await self._wait_until(lambda: bool(self.changes))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(DEBOUNCE_SECONDS):
                    await self._wait_until(lambda: False)
        finally:
            self._document.listeners.remove(self._handle_change)

    def find_misplaced_edit(self) -> tuple[str, str] | None:
        """Return the texts before and after the edit, if the editor applied it to a text that had since changed."""
        lines = self._original_lines.copy()
        states_by_result_hash: dict[int, Lines] = {}
        for change_count, change in enumerate(self.changes, 1):
            lines.replace(*change)
            if change_count <= _MAX_SEARCHED_STATES or change_count == len(self.changes):
                text = str(lines)
                if earlier_lines := states_by_result_hash.get(hash(text)):
                    return str(earlier_lines), text
                if (result := str(apply_text_edits(lines, self._edits))) != text:
                    states_by_result_hash[hash(result)] = lines.copy()
        return None

    def has_reported_insertions(self) -> bool:
        """Return whether the reported changes contain all the text that the edit inserts."""
        inserted_text = "".join(text for _, text in self.changes)
        return all(edit.new_text in inserted_text for edit in self._edits)

    async def _wait_until(self, predicate: Callable[[], bool]) -> None:
        """Wait until `predicate` is true, the edit is observed, or the document is closed."""
        while not (self.was_observed or self._document.is_closed or predicate()):
            self._state_changed.clear()
            await self._state_changed.wait()

    def _handle_response(self, response: asyncio.Future[Any]) -> None:
        if not response.cancelled():
            response.exception()  # eglot rejects an edit with an error. Retrieving it prevents asyncio from logging it.
        self._state_changed.set()

    def _handle_change(self, change: TextChange | None) -> None:
        if change:
            self.changes.append(change)
            self.was_observed = self.was_observed or self._has_expected_text()
        self._state_changed.set()

    def _has_expected_text(self) -> bool:
        """Return whether the document has the text that applying all of the edits produces."""
        actual = self._document.lines.rows
        expected = self._expected_rows
        if len(actual) != len(expected):
            return False
        # Editors apply edits from the top or from the bottom, so these two rows cheaply detect a partial application.
        first_index = self._edits[0].range.start.line
        last_index = self._edits[-1].range.end.line - len(self._original_lines.rows)
        if not all(_is_same_row(actual[index], expected[index]) for index in (first_index, last_index)):
            return False
        return actual == expected or all(map(_is_same_row, actual, expected, strict=False))


def _is_same_row(actual: str, expected: str) -> bool:
    """Compare two rows without their line endings, which editors convert to those of the buffer."""
    return actual.rstrip("\r\n") == expected.rstrip("\r\n")
