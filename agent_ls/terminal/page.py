"""Prints finished blocks into the terminal's normal scrollback, above a live area that is redrawn."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Size
from prompt_toolkit.layout import Layout
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import Renderer
from prompt_toolkit.styles import BaseStyle
from prompt_toolkit.utils import get_cwidth

from agent_ls.terminal.style import Block, TerminalStyle

_MIN_RETAINED_BLOCKS = 2000
_MAX_LINES_PER_FRAME = 250
_RESIZE_DEBOUNCE_SECONDS = 0.3  # tmux reports a new size at most every 0.25 s.
_BEGIN_FRAME = "\x1b[?2026h"
_END_FRAME = "\x1b[?2026l"
# Erases from the second column, because tmux copies the screen to its scrollback when the whole screen is erased.
_ERASE_DOWN = "\r\x1b[2K\x1b[C\x1b[J\r"


class FramedOutput(Vt100_Output):
    """Sends each frame in one write, so that erasing and redrawing do not flicker."""

    _frame_size: Size | None = None

    @contextlib.contextmanager
    def batch_frame(self) -> Iterator[Size]:
        """Buffer output until the block ends, and yield the terminal's size, which stays fixed meanwhile.

        If the size changed during a frame, the rows that are later erased would differ from those that were drawn.
        """
        self._frame_size = self.get_size()
        self.write_raw(_BEGIN_FRAME)
        try:
            yield self._frame_size
        finally:
            self.write_raw(_END_FRAME)
            self._frame_size = None
            self.flush()

    def get_size(self) -> Size:
        return self._frame_size or super().get_size()

    def flush(self) -> None:
        if not self._frame_size:
            super().flush()


class _Entry:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.line_widths: list[int] | None = None
        """The widths of the printed lines. None if the block is unprinted or can no longer be erased."""


class InlinePage(Renderer):
    """A renderer that rewrites only the visible screen. It never clears the scrollback."""

    output: FramedOutput

    def __init__(
        self, base_style: BaseStyle, output: FramedOutput, style: TerminalStyle, prepare_frame: Callable[[Size], None]
    ) -> None:
        """`prepare_frame` is called with the terminal's size before the live area is rendered."""
        self._style = style
        self._prepare_frame = prepare_frame
        self._entries: list[_Entry] = []
        self._printed_count = 0
        self._rows_above = 0
        """A lower bound on the number of screen rows above the live area."""
        self._size = self._last_observed_size = output.get_size()
        self._resize_timer: asyncio.TimerHandle | None = None
        self._is_resize_pending = False
        self._line_widths_above_cursor: list[int] = []
        self._cursor_column = 0
        self._repaint_index: int | None = None
        self._needs_new_screen = False
        self._pending_report_count = 0
        self._terminal_reflows = not (os.environ.get("XTERM_VERSION") and not os.environ.get("TMUX"))
        super().__init__(base_style, output)

    @property
    def has_pending_blocks(self) -> bool:
        return self._printed_count < len(self._entries)

    def add_block(self, block: Block) -> None:
        self._entries.append(_Entry(block))

    def remove_blocks(self, tag: str) -> None:
        """Remove the blocks with `tag`. Lines that are already in the scrollback remain there."""
        self.repaint(tag)
        for entry in self._entries:
            if entry.block.tag == tag:
                entry.block = Block(lambda width: [])

    def repaint(self, tag: str | None = None) -> None:
        """Schedule a redraw of the visible blocks, or from the first with `tag` even if that has scrolled off."""
        first_index = next(
            (index for index, entry in enumerate(self._entries) if entry.block.tag == tag), self._printed_count
        )
        self._repaint_index = min(
            first_index, self._printed_count if self._repaint_index is None else self._repaint_index
        )

    def start_new_conversation(self) -> None:
        """Discard all blocks, and scroll the screen's content into the scrollback on the next frame."""
        self._entries = []
        self._printed_count = 0
        self._repaint_index = None
        self._needs_new_screen = True

    def clear_screen(self) -> None:
        """Scroll the screen's content into the scrollback on the next frame, and print the latest blocks again."""
        self._entries = self._entries[max(self._printed_count - self._size.rows, 0) :]
        self._printed_count = 0
        self._repaint_index = None
        self._needs_new_screen = True

    def invalidate_printed_blocks(self) -> None:
        """Mark the printed blocks as not erasable, for example because another program wrote to the terminal."""
        for entry in self._entries:
            entry.line_widths = None

    def render(self, app: Application[Any], layout: Layout, is_done: bool = False) -> None:
        with self.output.batch_frame() as size:
            if size != self._last_observed_size:
                self._debounce_resize(size, app)
            if self._resize_timer:
                return
            if self._is_resize_pending:
                self._apply_resize(size)
            if self.has_pending_blocks or self._needs_new_screen or self._repaint_index is not None:
                self.print_pending_blocks(_MAX_LINES_PER_FRAME)
            self._prepare_frame(size)
            super().render(app, layout, is_done)
            self._measure_live_area(layout)
        if self.has_pending_blocks:
            app.invalidate()

    def erase(self, leave_alternate_screen: bool = True) -> None:
        """Erase the live area, including the extra rows that it occupies after a narrower terminal reflows it."""
        if not leave_alternate_screen:  # prompt_toolkit passes False on a resize, which `render` handles.
            return
        columns = self.output.get_size().columns if self._terminal_reflows else self._size.columns
        self.output.cursor_up(_count_rows(self._line_widths_above_cursor, columns) + self._cursor_column // columns)
        self.output.write_raw(_ERASE_DOWN)
        self._line_widths_above_cursor = []
        self._cursor_column = 0
        self.reset()

    def print_pending_blocks(self, max_lines: float = float("inf")) -> None:
        """Erase the live area and print the pending blocks, stopping after the one that reaches `max_lines`."""
        self.erase()
        if self._needs_new_screen:
            self.output.write_raw("\n" * (self._size.rows - 1) + "\x1b[H")
            self._needs_new_screen = False
            self._rows_above = 0
        if self._repaint_index is not None:
            self._erase_blocks(min(self._repaint_index, self._printed_count))
            self._repaint_index = None
        while self.has_pending_blocks and max_lines > 0:
            entry = self._entries[self._printed_count]
            lines = entry.block.draw(self._size.columns - 1)
            for line in lines:
                line.rstrip()
                self.output.write_raw(self._style.render_ansi(line) + "\r\n")
            entry.line_widths = [line.cell_len for line in lines]
            self._rows_above += _count_rows(entry.line_widths, self._size.columns)
            self._printed_count += 1
            max_lines -= len(lines)
        if self._printed_count > 2 * _MIN_RETAINED_BLOCKS:
            del self._entries[:_MIN_RETAINED_BLOCKS]
            self._printed_count -= _MIN_RETAINED_BLOCKS
        self.output.flush()

    def request_absolute_cursor_position(self) -> None:
        """Do nothing. Only `_apply_resize` requests the cursor position."""

    def report_absolute_cursor_row(self, row: int) -> None:
        """Handle the cursor position report that follows a resize, and rewrap the blocks that are visible."""
        self._pending_report_count = max(self._pending_report_count - 1, 0)
        if not self._pending_report_count:
            live_area_rows = self.last_rendered_screen.height if self.last_rendered_screen else 0
            self._rows_above = min(self._rows_above + row - 1, self._size.rows - live_area_rows)
            self.repaint()

    def _debounce_resize(self, size: Size, app: Application[Any]) -> None:
        """Suspend rendering until the size is stable. Erasing with a stale size would also erase finished text."""

        def finish_debounce() -> None:
            self._resize_timer = None
            self._is_resize_pending = True
            app.invalidate()

        if self._resize_timer:
            self._resize_timer.cancel()
        self._last_observed_size = size
        self._resize_timer = asyncio.get_running_loop().call_later(_RESIZE_DEBOUNCE_SECONDS, finish_debounce)

    def _apply_resize(self, size: Size) -> None:
        self.erase()
        self._size = size
        self._rows_above = 0
        self._is_resize_pending = False
        if self._terminal_reflows:
            self._pending_report_count += 1
            self.output.ask_for_cpr()
        else:
            self.invalidate_printed_blocks()

    def _erase_blocks(self, first_index: int) -> None:
        """Erase the fully visible blocks and the visible part of any from `first_index` on, and mark them pending."""
        row_count = 0
        start_index = self._printed_count
        while start_index and (line_widths := self._entries[start_index - 1].line_widths) is not None:
            total_rows = row_count + _count_rows(line_widths, self._size.columns)
            if total_rows > self._rows_above:
                row_count = self._rows_above if first_index < start_index else row_count
                break
            row_count = total_rows
            start_index = start_index - 1
        if first_index < start_index:
            self.invalidate_printed_blocks()
        self.output.cursor_up(row_count)
        self.output.write_raw(_ERASE_DOWN)
        self._rows_above -= row_count
        self._printed_count = min(first_index, start_index)

    def _measure_live_area(self, layout: Layout) -> None:
        if screen := self.last_rendered_screen:
            cursor = screen.get_cursor_position(layout.current_window)
            rows = (screen.data_buffer[y] for y in range(cursor.y))
            self._line_widths_above_cursor = [
                max((x + get_cwidth(cell.char) for x, cell in row.items() if cell.char != " "), default=0)
                for row in rows
            ]
            self._cursor_column = cursor.x
            self._rows_above = min(self._rows_above, self._size.rows - screen.height)


def _count_rows(line_widths: list[int], columns: int) -> int:
    """Return the number of screen rows that lines of `line_widths` occupy when wrapped at `columns`."""
    return sum(max(-(-width // columns), 1) for width in line_widths)
