"""Lays out the live area. prompt_toolkit draws the input text, and all other lines are drawn with Rich."""

from collections.abc import Callable
from functools import lru_cache

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.layout import BufferControl, Dimension, FormattedTextControl, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.layout.containers import DynamicContainer
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor, PasswordProcessor, Processor
from rich.text import Text

from agent_ls.app.facade.config import Settings
from agent_ls.terminal import status_lines
from agent_ls.terminal.chat import Chat
from agent_ls.terminal.composer import Composer
from agent_ls.terminal.dialogs import PLACEHOLDERS, Dialog
from agent_ls.terminal.style import GUTTER, TerminalStyle
from agent_ls.terminal.tool_calls import draw_plan, format_plan_progress
from agent_ls.terminal.transcript import TerminalTranscript

_MAX_MENU_ROWS = 8
_MAX_PICKER_ROWS = 12
_MAX_INPUT_ROWS = 10


class LiveArea:
    """The redrawn bottom of the screen: unfinished output, the input box or a dialog, and the footer."""

    def __init__(
        self, chat: Chat, composer: Composer, transcript: TerminalTranscript, style: TerminalStyle, settings: Settings
    ) -> None:
        self._chat = chat
        self._composer = composer
        self._transcript = transcript
        self._style = style
        self._settings = settings
        self.dialog: Dialog | None = None
        self.shows_todos = False
        self.hint = ""
        """A warning that replaces the footer."""
        self._dialog_buffer = Buffer(
            on_text_changed=lambda buffer: self.dialog.set_input(buffer.text) if self.dialog else None
        )
        self._lines_above: list[Text] = []
        self._lines_below: list[Text] = []
        self._max_input_rows = 1
        is_secret = Condition(lambda: bool(self.dialog and self.dialog.kind == "secret"))
        self._message_window = self._create_input_window(self._composer.buffer)
        self._dialog_input_window = self._create_input_window(
            self._dialog_buffer, ConditionalProcessor(PasswordProcessor(), is_secret)
        )
        self._approval_window = Window(FormattedTextControl(focusable=True, show_cursor=False), height=1)
        containers = [
            self._create_text_window(lambda: self._lines_above),
            DynamicContainer(lambda: self._focused_window),
            self._create_text_window(lambda: self._lines_below),
        ]
        self.layout = Layout(HSplit(containers, align=VerticalAlign.TOP), self._message_window)

    @property
    def _focused_window(self) -> Window:
        if self.dialog is None:
            return self._message_window
        return self._approval_window if self.dialog.kind == "approval" else self._dialog_input_window

    def set_dialog(self, dialog: Dialog | None) -> None:
        """Show `dialog` with an empty input, or the message input if it is None, and move the focus there."""
        self.dialog = None  # So that the reset does not change the input of either dialog.
        self._dialog_buffer.reset()
        self.dialog = dialog
        self.layout.current_window = self._focused_window

    def prepare_frame(self, columns: int, rows: int, *, has_pending_blocks: bool) -> None:
        """Compute the lines of the next frame. It must fit in `rows`, or its top would remain in the scrollback.

        Unfinished output is hidden while `has_pending_blocks`, because those blocks precede it.
        """
        style = self._style
        width = columns - 1
        role = status_lines.POSTURE_ROLES[status_lines.get_posture(self._chat, self._settings)]
        if dialog := self.dialog:
            rule = Text(style.symbols.rule * width, "warning" if dialog.kind == "approval" else "accent")
            above = [Text(), rule, *dialog.draw_heading(style, width)]
            below = [*dialog.draw_body(style, width, min(_MAX_PICKER_ROWS, rows - 7)), rule, dialog.draw_hint(style)]
        else:
            rule = Text(style.symbols.rule * width, role)
            above = [*self._draw_progress(width), rule]
            below = [rule, *self._draw_below_input(width, rows)]
        self._lines_below = [style.truncate_line(line, width) for line in below[: max(rows - 3, 0)]]
        self._max_input_rows = max(min(_MAX_INPUT_ROWS, rows - len(self._lines_below) - 4), 1)
        input_rows = self._focused_window.preferred_height(columns, rows).preferred
        available_rows = max(rows - 1 - len(self._lines_below) - input_rows, 1)
        live_lines = [] if has_pending_blocks else self._transcript.draw_live_lines(width)[-available_rows:]
        self._lines_above = [style.truncate_line(line, width) for line in [*live_lines, *above][-available_rows:]]

    def _draw_progress(self, width: int) -> list[Text]:
        style = self._style
        lines = [Text()]
        todos = self._transcript.todos
        activity = self._transcript.activity
        if self.shows_todos:
            lines += [*(draw_plan(todos, style, width) if todos else [Text(f"{GUTTER}No plan yet.", "muted")]), Text()]
        if self._chat.busy_since is not None:
            current_todo = next((todo.content for todo in todos if todo.status == "in_progress"), "")
            activity = activity or (current_todo and f"{current_todo} ({format_plan_progress(todos)})")
            lines.append(status_lines.draw_spinner(activity, self._chat.busy_since, style, width))
        return lines + status_lines.draw_queue(self._chat.queued_prompts, style)

    def _draw_below_input(self, width: int, rows: int) -> list[Text]:
        if self._composer.menu:
            return self._composer.menu.draw(self._style, width, min(_MAX_MENU_ROWS, rows - 6))
        if self.hint:
            return [Text(GUTTER + self.hint, "warning")]
        return status_lines.draw_footer(self._chat, self._settings, self._style, width)

    def _get_placeholder(self) -> StyleAndTextTuples:
        text = "Describe a task" if self._chat.busy_since is None else "Add a message to this turn"
        if dialog := self.dialog:
            text = PLACEHOLDERS[dialog.kind]
        return self._to_fragments(Text(text, "muted"))

    def _create_input_window(self, buffer: Buffer, *processors: Processor) -> Window:
        placeholder = ConditionalProcessor(AfterInput(self._get_placeholder), Condition(lambda: not buffer.text))

        def get_line_prefix(line_index: int, wrap_count: int) -> StyleAndTextTuples:
            return self._to_fragments(
                Text(GUTTER if line_index or wrap_count else f"{self._style.symbols.prompt} ", "title")
            )

        return Window(
            BufferControl(buffer, input_processors=[*processors, placeholder]),
            height=lambda: Dimension(min=1, max=self._max_input_rows),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=get_line_prefix,
        )

    def _create_text_window(self, get_lines: Callable[[], list[Text]]) -> Window:
        def get_fragments() -> StyleAndTextTuples:
            return [fragment for line in get_lines() for fragment in (*self._to_fragments(line), ("", "\n"))][:-1]

        return Window(FormattedTextControl(get_fragments), height=lambda: len(get_lines()))

    def _to_fragments(self, line: Text) -> StyleAndTextTuples:
        return _parse_ansi(self._style.render_ansi(line))


@lru_cache(512)
def _parse_ansi(ansi: str) -> StyleAndTextTuples:
    return ANSI(ansi).__pt_formatted_text__()
