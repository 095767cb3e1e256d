"""The chat document: a Markdown file with the conversation above a marker line, and the user's draft below it."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from agent_ls import events
from agent_ls.app.facade.config import get_workspace_state_directory, write_private_file
from agent_ls.app.facade.edits import Splice, compute_splices, decode_text, measure_common_prefix
from agent_ls.app.facade.workspace import FileLock
from agent_ls.app.status import Status
from agent_ls.errors import AgentError, UsageError
from agent_ls.lsp.client import to_printable_line
from agent_ls.lsp.connection import Connection
from agent_ls.lsp.documents.pending_edit import PendingEdit
from agent_ls.lsp.documents.store import Document
from agent_ls.lsp.documents.text_edits import apply_text_edits, convert_splices
from agent_ls.lsp.ui.transcript import (
    MAX_TURNS,
    USER_HEADING,
    MarkdownTranscript,
    format_approval,
    format_cost,
    format_question,
)
from agent_ls.text import to_printable

DRAFT_MARKER = '<!-- Write below, then choose the code action "Send" -->\n'
_FRAME_INTERVAL_SECONDS = 0.05
_DID_CHANGE_TIMEOUT_SECONDS = 3
_RENDER_TIMEOUT_SECONDS = 2
_MAX_RENDER_FAILURES = 3
_VISIBLE_LINE_COUNT = 20
_MAX_RETAINED_FILES = 3


class _Exchange(NamedTuple):
    """A request and the events of its response."""

    prompt: str
    response_events: list[events.Event]


class ChatDocument:
    """Renders a project's conversation into the chat buffer.

    The text above the marker is called the head. Rendering edits only the head, so it cannot corrupt a draft that the
    user is typing, even if the editor applies the edit to a newer text.
    """

    def __init__(
        self,
        root: Path,
        connection: Connection,
        get_history: Callable[[int], Awaitable[list[events.Event]]],
        get_status: Callable[[], Awaitable[Status]],
    ) -> None:
        self._connection = connection
        self._get_history = get_history
        self._get_status = get_status
        self._title = f"# agent-ls: {to_printable_line(root.name)}"
        self._directory = Path(os.path.realpath(get_workspace_state_directory(root)), "chat")
        self._path: Path | None = None
        self._file_locks: dict[Path, FileLock] = {}
        self._file_numbers = itertools.count(1)
        self._was_opened = False
        self._transcript: MarkdownTranscript | None = None
        """None if it must be rebuilt from the history."""
        self._unsaved_exchanges: list[_Exchange] = []
        """The requests since the last turn that are not in the history: slash commands, and failures to start."""
        self._is_in_turn = False
        self._queued_prompts: tuple[str, ...] = ()
        self._rendered_head = ""
        self._draft_to_remove = ""
        """The start of the draft that was sent but is still in the buffer."""
        self._draft_to_insert = ""
        self._needs_render = False
        self._render_lock = asyncio.Lock()
        self._render_task: asyncio.Task[None] | None = None
        connection.approvals.listeners.append(self._schedule_render)
        connection.questions.listeners.append(self._schedule_render)

    def is_chat_path(self, path: Path) -> bool:
        return path.parent == self._directory

    @property
    def document(self) -> Document | None:
        """The chat buffer, if it is open."""
        return self._connection.documents.by_path.get(self._path) if self._path else None

    def handle_document_opened(self, document: Document) -> None:
        """Use `document` as the chat buffer. It may be a buffer that the editor kept from an earlier server."""
        self._path = document.path
        self._was_opened = True
        self._try_lock_file(document.path)
        self._schedule_render()

    def handle_request_started(self, prompt: str) -> None:
        self._unsaved_exchanges.append(_Exchange(prompt, []))

    def handle_event(self, event: events.Event) -> None:
        match event:
            case events.HistoryChanged():
                self._transcript = None
                self._unsaved_exchanges = self._unsaved_exchanges[-1:] if self._has_unfinished_exchange() else []
            case events.TurnStarted():
                self._is_in_turn = True
                self._unsaved_exchanges.clear()
            case events.QueueChanged(prompts=prompts):
                self._queued_prompts = prompts
            case events.Draft(text=text):
                self._draft_to_insert += to_printable(text) + "\n"
            case events.Text() | events.Notice() | events.TurnEnded():
                if not self._is_in_turn and self._has_unfinished_exchange():
                    prompt, response_events = self._unsaved_exchanges[-1]
                    if self._transcript and not response_events:
                        self._transcript.add_prompt(prompt)
                    response_events.append(event)
        if isinstance(event, events.TurnEnded):
            self._is_in_turn = False
        if self._transcript:
            self._transcript.handle_event(event)
        self._schedule_render()

    def get_draft(self) -> str:
        return self.extract_draft(self.document.text) if self.document else ""

    def extract_draft(self, text_prefix: str) -> str:
        """Return the part of the unsent draft that is in `text_prefix`, a prefix of the document's text."""
        if self.document is None:
            return ""
        head, _ = self._split_text(self.document.text)
        return text_prefix[len(head) :].removeprefix(self._draft_to_remove)

    def take_draft(self) -> str:
        """Return the draft and schedule its removal from the buffer. Raise `UsageError` if it is blank."""
        draft = self.get_draft().rstrip("\r\n")
        if not draft.strip():
            raise UsageError("There is nothing to send.", fix="Write below the last line of the chat (agent-ls.chat).")
        self._draft_to_remove += draft
        self._schedule_render()
        return draft.strip()

    async def show(self, *, focus: bool) -> None:
        """Open the chat: at the draft if `focus` is true, and otherwise at the latest answer, without taking focus."""
        client = self._connection.client
        if document := self.document:
            if focus or client.reuses_windows:
                async with self._render_lock:  # A concurrent render would invalidate the line number.
                    await self._update_buffer(document, await self._render_head())
                    keeps_cursor = self.get_draft().strip() and not focus
                    line = None if keeps_cursor else _get_cursor_line(document.text, focus=focus)
                    client.show_file(document.path, focus=focus, line=line)
            return
        head = await self._render_head()
        # An editor that sent no `didOpen` may still display the old file's text, so it gets a new file.
        if self._path is None or not self._was_opened:
            self._path = self._lock_new_file()
            for old_path in list(self._file_locks)[:-_MAX_RETAINED_FILES]:
                self._release_file(old_path)
        draft = self._draft_to_insert + self._read_saved_draft(self._path)
        self._draft_to_insert = ""
        self._rendered_head = head
        text = head + DRAFT_MARKER + (draft or "\n")
        write_private_file(self._path, text)
        client.show_file(self._path, focus=focus and client.reuses_windows, line=_get_cursor_line(text, focus=focus))

    async def can_show_dialog(self) -> bool:
        """Return False if the user has a draft, because a dialog would capture their keystrokes.

        This first waits for rendering, because some editors do not redraw while a dialog is open.
        """
        if self._render_task:
            await asyncio.wait([self._render_task], timeout=_RENDER_TIMEOUT_SECONDS)
        return not self.get_draft().strip()

    async def aclose(self) -> None:
        """Stop rendering and release the chat files. The conversation itself is in the session store."""
        if self._render_task:
            self._render_task.cancel()
            await asyncio.wait([self._render_task])
        for path in list(self._file_locks):
            self._release_file(path)

    def _has_unfinished_exchange(self) -> bool:
        if not self._unsaved_exchanges:
            return False
        response_events = self._unsaved_exchanges[-1].response_events
        return not (response_events and isinstance(response_events[-1], events.TurnEnded))

    def _try_lock_file(self, path: Path) -> bool:
        """Return whether the lock on `path` was newly acquired. The locks give each editor its own chat file."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path in self._file_locks or not (lock := FileLock(path.with_suffix(".lock"))).acquire():
            return False
        self._file_locks[path] = lock
        return True

    def _lock_new_file(self) -> Path:
        """Lock and return the next chat path that no server is using."""
        names = (f"agent-chat-{number}.md" if number > 1 else "agent-chat.md" for number in self._file_numbers)
        return next(filter(self._try_lock_file, (self._directory / name for name in names)))

    def _release_file(self, path: Path) -> None:
        """Reduce `path` to its saved draft, or delete it if it has none, and release its lock."""
        with contextlib.suppress(OSError):
            if draft := self._read_saved_draft(path):
                write_private_file(path, DRAFT_MARKER + draft)
            else:
                path.unlink()
        self._file_locks.pop(path).release()

    def _read_saved_draft(self, path: Path) -> str:
        try:
            _, draft = self._split_text(decode_text(path.read_bytes()).text)
        except FileNotFoundError, AgentError:
            return ""
        return to_printable(draft) if draft.strip() else ""

    def _split_text(self, text: str) -> tuple[str, str]:
        """Return the head, including the marker, and the draft.

        If the marker is missing, the draft starts at the first line that differs from the last rendered head.
        """
        marker_offset = f"\n{text}".find(f"\n{DRAFT_MARKER[:-1]}")
        if marker_offset >= 0:
            draft_offset = text.find("\n", marker_offset) + 1 or len(text)
        else:
            draft_offset = text.rfind("\n", 0, measure_common_prefix(self._rendered_head, text)) + 1
        return text[:draft_offset], text[draft_offset:]

    async def _render_head(self) -> str:
        """Return the text above the marker."""
        status = await self._get_status()
        if self._transcript is None:
            self._transcript = transcript = MarkdownTranscript(await self._get_history(MAX_TURNS + 1))
            for prompt, response_events in self._unsaved_exchanges:
                if response_events:
                    transcript.add_prompt(prompt)
                for event in response_events:
                    transcript.handle_event(event)
        parts = [
            self._title,
            str(self._transcript),
            *(f"> Waiting to join the turn: {to_printable_line(prompt)}" for prompt in self._queued_prompts),
            *(format_approval(item) for item in self._connection.approvals.pending if item.session == status.session),
            *(format_question(item) for item in self._connection.questions.pending if item.kind == "question"),
            _format_status_line(status),
        ]
        # A copy of the marker in the conversation loses its comment delimiters, so that it cannot start the draft.
        return "".join(f"{part}\n\n" for part in parts if part).replace(DRAFT_MARKER[:-1], DRAFT_MARKER[4:-4])

    def _schedule_render(self) -> None:
        if self.document:
            self._needs_render = True
            self._render_task = self._render_task or asyncio.create_task(self._render_until_current())

    async def _render_until_current(self) -> None:
        failure_count = 0
        try:
            while self._needs_render and failure_count < _MAX_RENDER_FAILURES:
                self._needs_render = False
                async with self._render_lock:
                    head = await self._render_head()
                    if (document := self.document) is None:
                        return
                    version = document.version
                    if not await self._update_buffer(document, head):
                        self._needs_render = True
                        # A failure due to typing is temporary. Any other, such as a read-only buffer, is counted.
                        if document.version == version:
                            failure_count += 1
                await asyncio.sleep(_FRAME_INTERVAL_SECONDS)
        except (AgentError, OSError) as error:
            self._connection.client.show_error(str(error))
        finally:
            self._render_task = None

    async def _update_buffer(self, document: Document, head: str) -> bool:
        """Replace the head of `document`, and apply the pending draft changes. Return whether the edit was applied."""
        lines = document.lines.copy()
        version = document.version
        old_head, draft = self._split_text(document.text)
        if not draft.startswith(self._draft_to_remove):
            self._draft_to_remove = ""
        removed_text = self._draft_to_remove
        inserted_text = self._draft_to_insert
        splices = await asyncio.to_thread(compute_splices, old_head, head + DRAFT_MARKER)
        if removed_text or inserted_text:
            splices.append(Splice(len(old_head), len(old_head) + len(removed_text), inserted_text.rstrip("\n")))
        if not splices:
            return True
        if document.is_closed or document.version != version:
            return False
        edits = convert_splices(lines, splices)
        edit = PendingEdit(self._connection.client, document, edits, apply_text_edits(lines, edits))
        await _wait_for_edit(edit)
        if not (edit.was_observed or self._split_text(document.text)[0] == head + DRAFT_MARKER != old_head):
            return False
        self._rendered_head = head
        self._draft_to_remove = self._draft_to_remove[len(removed_text) :]
        self._draft_to_insert = self._draft_to_insert[len(inserted_text) :]
        return True


async def _wait_for_edit(edit: PendingEdit) -> None:
    """Wait for the response, which a modal prompt can delay indefinitely, and then briefly for the `didChange`."""
    task = asyncio.create_task(edit.wait_until_final())
    try:
        await asyncio.wait([task, edit.response], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([task], timeout=_DID_CHANGE_TIMEOUT_SECONDS)
    finally:
        task.cancel()


def _get_cursor_line(text: str, *, focus: bool) -> int:
    """Return the last line, so that the view follows new output, or the start of a long exchange if not `focus`."""
    last_line = text.count("\n", 0, -1)
    exchange_line = text.count("\n", 0, text.rfind(f"\n{USER_HEADING}\n") + 1)
    return last_line if focus or last_line - exchange_line < _VISIBLE_LINE_COUNT else exchange_line


def _format_status_line(status: Status) -> str:
    parts = [status.model or "no model: send /connect", status.posture]
    if status.context_tokens and status.context_window:
        parts.append(f"{100 * status.context_tokens // status.context_window}% of the context")
    if status.cost:
        parts.append(format_cost(status.cost))
    if status.busy:
        parts.append("working…")
    return f"*{to_printable_line(' · '.join(parts))}*"
