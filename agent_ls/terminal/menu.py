"""A list of options with one selected, for completions, pickers and approvals."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from agent_ls.events import Option
from agent_ls.terminal.style import GUTTER, TerminalStyle
from agent_ls.text import to_one_line


class Menu:
    def __init__(self, options: Sequence[Option], *, shows_groups: bool = False) -> None:
        self.options = options
        self._shows_groups = shows_groups
        self.index = next((index for index, option in enumerate(options) if option.current), 0)
        self.has_moved = False
        self._scroll_offset = 0

    @property
    def selected(self) -> Option | None:
        return self.options[self.index] if self.options else None

    def move_selection(self, offset: int) -> None:
        """Move the selection by `offset` options, wrapping around at the ends."""
        if self.options:
            self.index = (self.index + offset) % len(self.options)
            self.has_moved = True

    def draw(self, style: TerminalStyle, width: int, height: int) -> list[Text]:
        """Return about `height` lines, scrolled so that the selected option is visible."""
        if not self.options:
            return [Text(f"{GUTTER}Nothing matches.", "muted")]
        rows: list[int | str] = []
        for index, option in enumerate(self.options):
            if self._shows_groups and option.group and (index == 0 or option.group != self.options[index - 1].group):
                rows.append(option.group)
            rows.append(index)
        is_scrollable = len(rows) > height
        height = max(height - 1 if is_scrollable else height, 2)
        selected_row = rows.index(self.index)
        self._scroll_offset = max(min(self._scroll_offset, selected_row - 1), selected_row - height + 1, 0)
        rows = rows[self._scroll_offset : self._scroll_offset + height]
        names = {
            index: style.sanitize_text(to_one_line(self.options[index].value, 400))
            for index in rows
            if isinstance(index, int)
        }
        name_width = min(max(map(cell_len, names.values())), width * 2 // 3)
        lines = [
            self._draw_option(index, names[index], name_width, style)
            if isinstance(index, int)
            else self._draw_group_heading(index, style)
            for index in rows
        ]
        if is_scrollable:
            lines.append(Text(f"{GUTTER}{self.index + 1}/{len(self.options)}", "muted"))
        return [style.truncate_line(line, width) for line in lines]

    def _draw_group_heading(self, group: str, style: TerminalStyle) -> Text:
        return Text(f"{GUTTER}{style.symbols.rule * 2} {style.sanitize_text(group)}", "muted")

    def _draw_option(self, index: int, name: str, name_width: int, style: TerminalStyle) -> Text:
        option = self.options[index]
        is_selected = index == self.index
        pointer = (f"{style.symbols.prompt} " if is_selected else GUTTER, "title")
        detail = style.join_with_dots(
            [Text("current", "success") if option.current else "", to_one_line(option.detail)]
        )
        padding = " " * (max(name_width - cell_len(name), 0) + 2)
        return Text.assemble(pointer, (name, "title" if is_selected else ""), padding, detail)


def filter_options(options: Sequence[Option], query: str) -> list[Option]:
    """Return the `options` that contain every word of `query`, else those whose value has it as a subsequence."""
    words = query.casefold().split()
    matches = [
        option
        for option in options
        if all(word in f"{option.value} {option.detail} {option.group}".casefold() for word in words)
    ]
    return matches or [option for option in options if _is_subsequence("".join(words), option.value.casefold())]


def _is_subsequence(letters: str, text: str) -> bool:
    remaining_characters = iter(text)
    return all(letter in remaining_characters for letter in letters)
