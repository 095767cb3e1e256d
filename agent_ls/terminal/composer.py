"""The message that the user is writing: its text, pastes, completions and history."""

import asyncio
import contextlib
import re
from itertools import islice
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from agent_ls.events import Option
from agent_ls.terminal.chat import Chat
from agent_ls.terminal.menu import Menu

TERMINAL_COMMANDS = (
    Option("/theme", "Choose the colours"),
    Option("/editor", "Write the message in $EDITOR"),
    Option("/keys", "List the keys"),
    Option("/exit", "Leave (also /quit)"),
)
_MAX_INLINE_PASTE_LINES = 10
_MAX_INLINE_PASTE_CHARACTERS = 1000
_PASTE_LABEL_PATTERN = r"\[Paste #\d+: [\d,]+ \w+\]"
_MAX_HISTORY_ENTRIES = 1000


class _PromptHistory(FileHistory):
    """A history file that only its owner can read. I/O errors are ignored."""

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self._file = file

    def load_history_strings(self) -> list[str]:
        try:
            return list(islice(super().load_history_strings(), _MAX_HISTORY_ENTRIES))
        except OSError:
            return []

    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError):  # A full disk must not prevent sending the message.
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file.touch(0o600)
            super().store_string(string)


class Composer:
    """The state of the input box."""

    def __init__(self, chat: Chat, history_file: Path) -> None:
        self._chat = chat
        self.buffer = Buffer(
            history=_PromptHistory(history_file),
            tempfile_suffix=".md",
            on_text_insert=self._request_completions,
            on_cursor_position_changed=self._update_open_menu,
        )
        self.menu: Menu | None = None
        self._completion_start = 0
        self._completion_input = ""
        """The text before the cursor for which `menu` was computed."""
        self._completion_task: asyncio.Task[None] | None = None
        self._pastes_by_label: dict[str, str] = {}

    @property
    def text(self) -> str:
        """The message, with each paste label replaced by the pasted text."""
        return re.sub(
            _PASTE_LABEL_PATTERN, lambda label: self._pastes_by_label.get(label[0], label[0]), self.buffer.text
        )

    def set_text(self, text: str) -> None:
        self.close_menu()
        self.buffer.document = Document(text)

    def take_text(self) -> str:
        """Clear the input and return its text. Add it to the history, except `/connect`, which may have an API key."""
        text = self.text
        self.set_text(text)
        self.buffer.reset(append_to_history=not text.lstrip().startswith("/connect"))
        return text

    def insert_paste(self, text: str) -> None:
        """Insert `text` at the cursor, or a label for it if it is long."""
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        line_count = text.rstrip("\n").count("\n") + 1
        if line_count > _MAX_INLINE_PASTE_LINES or len(text) > _MAX_INLINE_PASTE_CHARACTERS:
            size = f"{line_count:,} lines" if line_count > 1 else f"{len(text):,} characters"
            label = f"[Paste #{len(self._pastes_by_label) + 1}: {size}]"
            self._pastes_by_label[label] = text
            text = label
        self.buffer.insert_text(text, fire_event=False)

    def delete_backward(self) -> None:
        """Delete the character or the whole paste label before the cursor."""
        label = re.search(f"{_PASTE_LABEL_PATTERN}$", self.buffer.document.current_line_before_cursor[-60:])
        self.buffer.delete_before_cursor(len(label[0]) if label else 1)

    def close_menu(self) -> None:
        self.menu = None
        if self._completion_task:
            self._completion_task.cancel()

    def accept_completion(self) -> None:
        """Insert the selected completion."""
        if option := self._get_selected_option():
            value = option.value
            self.close_menu()
            self.buffer.delete_before_cursor(len(self._completion_input) - self._completion_start)
            self.buffer.insert_text(value if value.endswith(("/", " ")) else f"{value} ")

    def handle_enter(self) -> bool:
        """Accept the selected completion if appropriate, and return whether the message should be sent.

        Text that exactly matches an option is not replaced, unless the user has moved the selection.
        """
        option = self._get_selected_option()
        if not (self.menu and option):
            return True
        typed_text = self._completion_input[self._completion_start :]
        is_file = self._current_word.startswith("@")
        is_command = self._completion_start == 0
        is_exact_match = any(other.value.strip() == typed_text for other in self.menu.options)
        if not self.menu.has_moved and (is_exact_match or not (is_file or is_command)):
            return True
        is_bare_slash = typed_text == "/" and not self.menu.has_moved
        needs_argument = is_command and option.group[:1].isalpha()
        self.accept_completion()
        return not (is_file or needs_argument or is_bare_slash)

    @property
    def _current_word(self) -> str:
        return re.split(r"\s", self.buffer.document.current_line_before_cursor[-400:])[-1]

    def _get_selected_option(self) -> Option | None:
        """Return the selected completion, or None if the text has changed since the menu was computed."""
        is_current = self._completion_input == self.buffer.document.text_before_cursor
        return self.menu.selected if self.menu and is_current else None

    def _update_open_menu(self, buffer: Buffer) -> None:
        if self.menu:
            self._request_completions(buffer)

    def _request_completions(self, buffer: Buffer) -> None:
        text = buffer.document.text_before_cursor
        if not (self._current_word.startswith("@") or (text.startswith("/") and "\n" not in text)):
            self.close_menu()
            return
        if self._completion_task:
            self._completion_task.cancel()
        self._completion_task = self._chat.start_task(self._fetch_completions(text))

    async def _fetch_completions(self, text: str) -> None:
        start, options = await (await self._chat.get_agent()).complete_input(text)
        if re.fullmatch(r"/\w*", text):
            start = 0
            options = [*options, *(option for option in TERMINAL_COMMANDS if option.value.startswith(text))]
            options.sort(key=lambda option: not option.value.startswith(text))
        if text == self.buffer.document.text_before_cursor:
            self._completion_start = start
            self._completion_input = text
            self.menu = Menu(options) if options else None
