"""Text styling and measurement. Drawing code names roles such as "muted", and the theme is applied only on output."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rich.color import ColorSystem
from rich.console import Console
from rich.text import Text
from rich.theme import Theme as Styles

from agent_ls.app.facade.config import Settings, Theme
from agent_ls.terminal.themes import ASCII_SYMBOLS, SCREEN_READER_SYMBOLS, THEMES, Symbols
from agent_ls.text import to_printable

GUTTER = "  "
DrawFunction = Callable[[int], list[Text]]
"""Takes a width in columns, and returns the lines to display."""


class Block(NamedTuple):
    """A finished part of the transcript. It can be redrawn at another width or in another theme."""

    draw: DrawFunction
    tag: str = ""
    """Identifies the blocks that are removed or repainted together."""


class TerminalStyle:
    """The theme, symbols and color system of this terminal, and the drawing operations that depend on them."""

    def __init__(self, settings: Settings, *, is_plain: bool = False) -> None:
        self.is_plain = is_plain
        self.is_ascii = is_plain or settings.ascii or not sys.stdout.encoding.lower().startswith("utf")
        self.symbols = SCREEN_READER_SYMBOLS if is_plain else ASCII_SYMBOLS if self.is_ascii else Symbols()
        self.is_expanded = False
        """Whether tool output is shown in full."""
        self.selected_theme = settings.theme
        self.has_light_background = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
        self.color_system = _detect_color_system(is_plain)
        self._consoles: dict[Theme, Console] = {}

    @property
    def theme(self) -> Theme:
        if os.environ.get("NO_COLOR"):
            return "mono"
        return self.selected_theme or ("light" if self.has_light_background else "default")

    @property
    def console(self) -> Console:
        if (theme := self.theme) not in self._consoles:
            roles = THEMES[theme]._asdict()
            del roles["description"]
            roles |= {"title": f"bold {roles['accent']}", "reasoning": f"italic {roles['muted']}"}
            self._consoles[theme] = Console(theme=Styles(roles, inherit=False), markup=False, emoji=False)
        return self._consoles[theme]

    def render_ansi(self, line: Text) -> str:
        """Return `line` with ANSI styles. All output passes through here, so it also replaces control characters."""
        parts = ((to_printable(part.text), part.style) for part in Text.assemble(line).render(self.console))
        return "".join(style.render(text, color_system=self.color_system) if style else text for text, style in parts)

    def sanitize_text(self, text: str) -> str:
        """Return the untrusted `text` with control characters and tabs replaced, so that its width can be measured."""
        text = to_printable(text).expandtabs(4)
        return text.replace("…", "...").replace("\ufffd", "?") if self.is_ascii else text

    def truncate_line(self, line: Text, width: int) -> Text:
        """Return `line`, shortened with an ellipsis if it is wider than `width` columns."""
        if line.cell_len <= width:
            return line
        line = line.copy()
        line.truncate(max(width - len(self.symbols.ellipsis), 0), overflow="crop")
        return line.append(self.symbols.ellipsis, "muted")

    def wrap_text(
        self, text: Text, width: int, first_prefix: Text | str = GUTTER, continuation_prefix: Text | str | None = None
    ) -> list[Text]:
        """Wrap `text` to `width` columns. `continuation_prefix` defaults to spaces as wide as `first_prefix`."""
        indent = Text.assemble(first_prefix).cell_len
        text_width = max(width - indent, 8)
        if "\n" not in text.plain and text.cell_len <= text_width:
            return [Text.assemble(first_prefix, text)]
        continuation_prefix = " " * indent if continuation_prefix is None else continuation_prefix
        lines = text.split("\n") if self.is_plain else text.wrap(self.console, text_width, overflow="fold")
        return [Text.assemble(continuation_prefix if index else first_prefix, line) for index, line in enumerate(lines)]

    def draw_with_symbol(self, symbol: str, role: str, text: Text | str, width: int) -> list[Text]:
        """Return the wrapped lines of `text`, preceded by `symbol` in the style `role`."""
        text = Text(self.sanitize_text(text), role) if isinstance(text, str) else text
        return self.wrap_text(text, width, Text.assemble((symbol, role), " "))

    def draw_collapsed_count(self, count: int, noun: str) -> Text:
        """Return the line that replaces `count` hidden items, such as `… 3 more lines (ctrl+o)`."""
        key_hint = "" if self.is_plain else " (ctrl+o)"
        return Text(f"{GUTTER}{self.symbols.ellipsis} {count:,} {noun}{'s' if count > 1 else ''}{key_hint}", "muted")

    def join_with_dots(self, parts: Iterable[Text | str]) -> Text:
        """Join the non-empty `parts` with a dot separator. A `str` part is sanitized and muted."""
        texts = (Text(self.sanitize_text(part), "muted") if isinstance(part, str) else part for part in parts if part)
        return Text.assemble((f" {self.symbols.dot} ", "muted")).join(texts)


def _detect_color_system(is_plain: bool) -> ColorSystem | None:
    force_color = os.environ.get("FORCE_COLOR", "")
    if is_plain and (force_color in ("", "0") or os.environ.get("NO_COLOR")):
        return None
    if force_color == "3" or os.environ.get("COLORTERM") in ("truecolor", "24bit"):
        return ColorSystem.TRUECOLOR
    has_only_16_colors = force_color != "2" and os.environ.get("TERM") in ("linux", "vt100", "ansi", "dumb")
    return ColorSystem.STANDARD if has_only_16_colors else ColorSystem.EIGHT_BIT
