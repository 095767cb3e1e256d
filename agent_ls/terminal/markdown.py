"""Renders streamed Markdown incrementally.

Scrollback cannot be rewritten, so each line is emitted once, when it is complete. Only a bounded number of code lines
or table rows is buffered. The cost of a chunk is therefore independent of the length of the reply.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial

from rich.text import Text

from agent_ls.terminal import markup
from agent_ls.terminal.style import GUTTER, DrawFunction, TerminalStyle

_MAX_PROSE_WIDTH = 120
"""Prose in longer lines is hard to read."""
_MAX_LINE_CHARACTERS = 4000
_MAX_BUFFERED_TABLE_ROWS = 60
_MAX_BUFFERED_CODE_LINES = 20
_MAX_BUFFERED_STRING_LINES = 200
_LINE_PREFIX_PATTERN = re.compile(r"(?P<quote>(?: {0,3}> ?)*)(?P<indent> *)(?:(?P<item>[-*+]|\d{1,9}[.)]) +)?")
_FENCE_PATTERN = re.compile(r"( *)((?:[-*+]|\d{1,9}[.)]) +)?(`{3,}(?!.*`)|~{3,}) *([\w+#.-]*)")


class _CodeBlock:
    """An open fenced code block. Its lines are highlighted in batches that end outside any string or comment."""

    def __init__(self, fence: str, language: str, indent: int) -> None:
        self.fence = fence
        self.language = language
        self.indent = indent
        self.lines: list[str] = []
        self._open_delimiters: set[str] = set()

    def is_closed_by(self, line: str) -> bool:
        """Return whether `line` is a closing fence: at least as long as the opening one, and not indented as code."""
        stripped_line = line.strip()
        return (
            stripped_line.startswith(self.fence)
            and not stripped_line.strip(self.fence[0])
            and line.index(stripped_line) < self.indent + 4
        )

    def add_line(self, line: str) -> bool:
        """Buffer `line`, and return whether the batch should be flushed."""
        self.lines.append(line)
        self._open_delimiters ^= {delimiter for delimiter in ('"""', "'''", "`") if line.count(delimiter) % 2}
        if line.lstrip().startswith("/*"):
            self._open_delimiters.add("/*")
        if "*/" in line:
            self._open_delimiters.discard("/*")
        if self._open_delimiters:
            return len(self.lines) >= _MAX_BUFFERED_STRING_LINES
        return not line or len(self.lines) >= _MAX_BUFFERED_CODE_LINES

    def take_lines(self) -> list[str]:
        lines = self.lines
        self.lines = []
        self._open_delimiters = set()
        return lines


class MarkdownStream:
    """Converts chunks of Markdown to finished blocks, and passes each block's draw function to `on_block`."""

    def __init__(self, style: TerminalStyle, on_block: Callable[[DrawFunction], None]) -> None:
        self._style = style
        self._on_block = on_block
        self._partial_line = ""
        self._code_block: _CodeBlock | None = None
        self._table_rows: list[str] = []
        """The buffered rows of a table, or one line that may be a table's header."""
        self._has_output = False
        self._needs_blank_line = False
        self._in_list = False
        self._draw_cached_table = lru_cache(1)(lambda rows, width, theme: markup.draw_table(list(rows), style, width))

    def feed(self, delta: str) -> None:
        *lines, partial_line = (self._partial_line + delta).split("\n")
        for line in lines:
            self._consume_in_chunks(line.removesuffix("\r"), is_complete=True)
        self._partial_line = self._consume_in_chunks(partial_line, is_complete=False)

    def finish(self) -> None:
        """Emit all buffered text."""
        if self._partial_line:
            self.feed("\n")
        self._flush_code()
        self._flush_table()

    def draw_preview(self, width: int) -> list[Text]:
        """Return the lines of the text that has arrived but has not been emitted."""
        last_line = self._style.sanitize_text(self._partial_line.removesuffix("\r"))
        if self._code_block:
            return self._draw_code([*self._code_block.lines, last_line], self._code_block.language, width)
        lines = [Text()] if self._needs_blank_line and (last_line or self._table_rows) else []
        if len(self._table_rows) > 1:
            return lines + self._draw_cached_table(tuple(self._table_rows), width, self._style.theme)
        return lines + [
            line for source in (*self._table_rows, last_line) if source for line in self._draw_prose(source, width)
        ]

    def _consume_in_chunks(self, line: str, *, is_complete: bool) -> str:
        """Consume `line` in chunks of at most `_MAX_LINE_CHARACTERS`, and return the last chunk.

        The last chunk is consumed only if the line `is_complete`.
        """
        start = 0
        while len(line) - start > _MAX_LINE_CHARACTERS:
            end = line.rfind(" ", start, start + _MAX_LINE_CHARACTERS) + 1 or start + _MAX_LINE_CHARACTERS
            self._consume_line(self._style.sanitize_text(line[start:end]))
            start = end
        if is_complete:
            self._consume_line(self._style.sanitize_text(line[start:]))
        return line[start:]

    def _consume_line(self, line: str) -> None:
        if self._code_block:
            self._consume_code_line(self._code_block, line)
        elif not self._consume_table_row(line.strip()):
            self._consume_prose_line(line)

    def _consume_code_line(self, code: _CodeBlock, line: str) -> None:
        if code.is_closed_by(line):
            self._flush_code()
            self._code_block = None
            self._emit_block(partial(self._draw_fence, line))
        elif code.add_line(line):
            self._flush_code()

    def _consume_table_row(self, row: str) -> bool:
        """Buffer `row` if it can be part of a table, and return whether it was buffered."""
        is_row = "|" in row and not re.match(r"[-*+] |\d+[.)] |[#>]|```|~~~", row)
        if not is_row or (len(self._table_rows) == 1 and not markup.is_table_start(self._table_rows[0], row)):
            self._flush_table()
        elif len(self._table_rows) >= _MAX_BUFFERED_TABLE_ROWS:
            header_rows = self._table_rows[:2]
            self._flush_table()
            self._table_rows = header_rows
        if is_row:
            self._table_rows.append(row)
        return is_row

    def _consume_prose_line(self, line: str) -> None:
        if not line.strip():
            self._needs_blank_line = self._has_output
        elif fence := _FENCE_PATTERN.match(line):
            self._code_block = _CodeBlock(fence[3], fence[4], fence.start(3))
            self._emit_block(partial(self._draw_fence, line))
        elif line.startswith("    ") and not self._in_list:
            self._emit_block(partial(self._draw_code, [line], ""))
        else:
            prefix = _match_line_prefix(line)
            self._in_list = bool(prefix["item"] or (self._in_list and prefix["indent"]))
            self._emit_block(partial(self._draw_prose, line))

    def _flush_code(self) -> None:
        if self._code_block and self._code_block.lines:
            self._emit_block(partial(self._draw_code, self._code_block.take_lines(), self._code_block.language))

    def _flush_table(self) -> None:
        rows = self._table_rows
        self._table_rows = []
        if rows:
            self._emit_block(
                partial(markup.draw_table, rows, self._style) if rows[1:] else partial(self._draw_prose, rows[0])
            )

    def _emit_block(self, draw: DrawFunction) -> None:
        if self._needs_blank_line:
            self._on_block(lambda width: [Text()])
        self._has_output = True
        self._needs_blank_line = False
        self._on_block(draw)

    def _draw_fence(self, line: str, width: int) -> list[Text]:
        return [Text(GUTTER + line, "muted")]

    def _draw_code(self, lines: list[str], language: str, width: int) -> list[Text]:
        # The terminal wraps these lines, so that a long line is copied without line breaks.
        return [Text.assemble(GUTTER, line) for line in markup.highlight_code(lines, language)]

    def _draw_prose(self, line: str, width: int) -> list[Text]:
        style = self._style
        symbols = self._style.symbols
        width = min(width, _MAX_PROSE_WIDTH)
        if re.fullmatch(r" {0,3}([-*_=])(?: *\1){2,} *", line):
            return [Text(GUTTER + symbols.rule * (width - 2 * len(GUTTER)), "muted")]
        prefix = _match_line_prefix(line)
        source = line[prefix.end() :].rstrip()
        heading = re.match(r"(#{1,6}) +", source)
        text = markup.draw_inline(source[heading.end() if heading else 0 :], style)
        if heading:
            text.stylize_before("title" if len(heading[1]) < 3 else "bold")
        bars = f"{symbols.bar} " * prefix["quote"].count(">")
        margin = Text.assemble(GUTTER, (bars, "muted"), prefix["indent"][: width // 2])
        item = "" if not prefix["item"] else f"{prefix['item'] if prefix['item'][0].isdigit() else symbols.bullet} "
        return style.wrap_text(text, width, Text.assemble(margin, (item, "accent")), margin + " " * len(item))


def _match_line_prefix(line: str) -> re.Match[str]:
    prefix = _LINE_PREFIX_PATTERN.match(line)
    assert prefix  # Every part of the pattern is optional.
    return prefix
