"""Implements the workspace's `Editor` over LSP. An edit is applied at most once, and the caller learns the outcome."""

import asyncio
import contextlib
import re
from pathlib import Path
from typing import Any, NamedTuple

from pygls.exceptions import JsonRpcException

from agent_ls.app.facade.edits import try_merge_texts
from agent_ls.app.facade.workspace import CommitError, MisplacedEditError
from agent_ls.lsp.client import Client
from agent_ls.lsp.documents.lines import Lines
from agent_ls.lsp.documents.pending_edit import DEBOUNCE_SECONDS, PendingEdit
from agent_ls.lsp.documents.store import Document, DocumentStore
from agent_ls.lsp.documents.text_edits import compute_text_edits
from agent_ls.text import to_valid_unicode

_RESPONSE_TIMEOUT_SECONDS = 60
"""This is long because an editor does not respond while it shows a modal prompt."""
_DID_CHANGE_TIMEOUT_SECONDS = 3
_TYPING_TIMEOUT_SECONDS = 10
_MAX_REVERT_ATTEMPTS = 3


class _TimedOutEdit(NamedTuple):
    """An edit that was reported as failed, and the task that reverts it if the editor applies it later."""

    edit: PendingEdit
    revert_task: asyncio.Task[None]


class EditorAdapter:
    """The editor's buffers. `Editor` documents the methods that the workspace calls."""

    def __init__(self, client: Client, documents: DocumentStore) -> None:
        self._client = client
        self._documents = documents
        self.name = client.name
        self.can_save = client.has_extension("save")
        self._timed_out_edits: dict[Document, _TimedOutEdit] = {}
        self._abort_signal: asyncio.Future[None] = asyncio.Future()

    def list_open_paths(self) -> list[Path]:
        return list(self._documents.by_path)

    def get_buffer_text(self, path: Path) -> str | None:
        document = self._documents.by_path.get(path)
        return document.text if document else None

    async def save_buffer(self, path: Path) -> None:
        if (document := self._documents.by_path.get(path)) and document.uri.startswith("file:"):
            response = self._client.send_request("agentLs/save", {"uri": document.uri})
            await _wait_for_any(response, self._abort_signal)
            if not response.cancel():
                with contextlib.suppress(JsonRpcException):
                    response.result()

    async def apply_edit(self, path: Path, old_text: str, new_text: str) -> bool:
        document = self._documents.by_path[path]
        abort_signal = self._abort_signal
        if document in self._timed_out_edits:
            raise CommitError(f"{self.name} has yet to confirm an earlier change to {path.name}.", fix="Tell the user.")
        edit = await self._send_edit(document, old_text, new_text)
        if edit is None:
            return False
        confirmation = asyncio.create_task(self._confirm_edit(document, edit, old_text, new_text))
        await self._wait_for_confirmation(edit, confirmation, abort_signal)
        if not confirmation.done():
            revert_task = asyncio.create_task(self._revert_late_edit(document, confirmation, old_text, new_text))
            self._timed_out_edits[document] = _TimedOutEdit(edit, revert_task)
            revert_task.add_done_callback(lambda _: self._timed_out_edits.pop(document))
            raise CommitError(f"{self.name} did not apply the change to {path.name}.")
        if not confirmation.result() and edit.changes:
            await _wait_for_typing_pause(document, abort_signal)
        return confirmation.result()

    def abort_waits(self) -> None:
        """End all current waits for the editor, so that an unresponsive editor cannot block a cancelled turn."""
        self._abort_signal.set_result(None)
        self._abort_signal = asyncio.Future()

    def discard_unreported_edits(self) -> None:
        """Stop tracking the timed-out edits that have a response but no `didChange`.

        Call this when a request arrives. Editors flush their changes before a request, so those edits were not applied.
        """
        for edit, revert_task in self._timed_out_edits.values():
            if edit.response.done() and not edit.changes:
                revert_task.cancel()

    async def _wait_for_confirmation(
        self, edit: PendingEdit, confirmation: asyncio.Task[bool], abort_signal: asyncio.Future[None]
    ) -> None:
        """Wait until `confirmation` is done or times out."""
        await _wait_for_any(confirmation, edit.response, abort_signal)
        # eglot reports changes from an idle timer, and after a dialog Emacs is not idle until the next key press.
        if self._client.has_shown_dialog and edit.is_acknowledged:
            await asyncio.wait([confirmation], timeout=DEBOUNCE_SECONDS)
            if not edit.changes:
                self._client.show_message(f"Press a key, so that {self.name} confirms the change.")
            await _wait_for_any(confirmation, abort_signal)
        await asyncio.wait([confirmation], timeout=_DID_CHANGE_TIMEOUT_SECONDS)
        if edit.response.done() and edit.changes:  # The editor has responded, and only the comparison is still running.
            await _wait_for_any(confirmation, abort_signal)

    async def _send_edit(self, document: Document, old_text: str, new_text: str) -> PendingEdit | None:
        """Send `workspace/applyEdit`. Return None if the buffer's text is not `old_text`, or needs no change.

        Raise `CommitError` if the editor cannot represent the edit.
        """
        lines = document.lines.copy()
        quirks = lines.quirks
        if document.text != old_text:
            return None
        edits, expected_lines = await asyncio.to_thread(
            lambda: (compute_text_edits(lines, new_text), Lines(new_text, quirks))
        )
        if not edits or document.is_closed or document.text != old_text:
            return None
        # Neovim converts an inserted lone CR to a line break.
        inserts_lone_cr = quirks.is_neovim and any(re.search("\r(?!\n)", edit.new_text) for edit in edits)
        # If CR is the only line separator in the text, the editor's line numbering is unknown.
        has_only_cr = old_text.find("\n") in (-1, len(old_text) - 1) and "\r" in old_text[:-2]
        if inserts_lone_cr or (has_only_cr and not quirks.cr_ends_line):
            raise CommitError(
                f"{self.name} cannot apply a change with a lone CR to {document.path.name}.",
                fix="Close the file first.",
            )
        if quirks.encoding != "utf-16" and any(to_valid_unicode(edit.new_text) != edit.new_text for edit in edits):
            raise CommitError(
                f"{self.name} cannot insert bytes that are not UTF-8 into {document.path.name}.",
                fix="Close the file first.",
            )
        return PendingEdit(self._client, document, edits, expected_lines)

    async def _confirm_edit(self, document: Document, edit: PendingEdit, old_text: str, new_text: str) -> bool:
        """Return whether `edit` was applied. Raise `CommitError` if that is unknown, as a retry might duplicate it."""
        await edit.wait_until_final()
        if edit.was_observed:
            return True
        name = document.path.name
        if document.is_closed:
            raise CommitError(f"{name} was closed while the change was being applied.", fix="Read it again.")
        current_text = document.text
        if current_text != old_text:
            merged_text = await asyncio.to_thread(try_merge_texts, old_text, new_text, current_text)
            if merged_text == current_text:
                return True
        if not edit.is_acknowledged or document.lines.quirks.is_neovim:
            return False
        # The editor does not check versions, or its version omitted the latest keystrokes (eglot, while debouncing).
        if texts := await asyncio.to_thread(edit.find_misplaced_edit):
            if await self._revert_edit(document, *texts):
                return False
        elif not edit.has_reported_insertions():
            return False
        raise MisplacedEditError(
            f"The user typed in {name}, and the change may be misplaced. Read it again.",
            warning=(
                f"You typed while {name} was being changed, so the change may be in the wrong place. "
                "Check it; the editor's undo removes it."
            ),
        )

    async def _revert_edit(self, document: Document, old_text: str, new_text: str) -> bool:
        """Revert the change from `old_text` to `new_text`, keeping later changes. Return whether that succeeded."""
        for _ in range(_MAX_REVERT_ATTEMPTS):
            current_text = document.text
            reverted_text = await asyncio.to_thread(try_merge_texts, new_text, old_text, current_text)
            if reverted_text is None or reverted_text == current_text:
                return reverted_text is not None
            edit = await self._send_edit(document, current_text, reverted_text)
            if edit and await self._confirm_edit(document, edit, current_text, reverted_text):
                return True
        return False

    async def _revert_late_edit(
        self, document: Document, confirmation: asyncio.Task[bool], old_text: str, new_text: str
    ) -> None:
        """Revert a timed-out edit if it is applied after all, because no checkpoint records it."""
        with contextlib.suppress(CommitError):
            if await confirmation:
                is_reverted = False
                with contextlib.suppress(CommitError):
                    is_reverted = await self._revert_edit(document, old_text, new_text)
                outcome = "was reverted" if is_reverted else "could not be reverted. Use the editor's undo"
                self._client.show_warning(f"A change to {document.path.name} arrived after its timeout, and {outcome}.")


async def _wait_for_any(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, timeout=_RESPONSE_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED)


async def _wait_for_typing_pause(document: Document, abort_signal: asyncio.Future[None]) -> None:
    """Wait until `document` stops changing, because a retry between two keystrokes would also be outdated."""
    for _ in range(int(_TYPING_TIMEOUT_SECONDS / DEBOUNCE_SECONDS)):
        version = document.version
        await asyncio.wait([abort_signal], timeout=DEBOUNCE_SECONDS)
        if version == document.version:
            return
