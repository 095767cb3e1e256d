"""The dialogs that replace the input box while an approval, a question or a picker awaits an answer."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from rich.text import Text

from agent_ls.events import Approval, Option
from agent_ls.terminal.menu import Menu, filter_options
from agent_ls.terminal.style import GUTTER, TerminalStyle
from agent_ls.text import to_one_line

DialogKind = Literal["approval", "question", "pick", "secret"]
_HINTS = {
    "approval": ("press a letter", "esc interrupts"),
    "question": ("enter answers", "esc dismisses"),
    "pick": ("enter chooses", "esc cancels"),
    "secret": ("enter confirms", "esc cancels"),
}
PLACEHOLDERS = {"question": "Type an answer", "pick": "Type to filter", "secret": "Paste it here; it stays hidden"}


class ApprovalChoice(NamedTuple):
    answer: Literal["once", "session", "always", "deny", "explain"]
    label: str


def build_approval_choices(approval: Approval) -> dict[str, ApprovalChoice]:
    """Return the possible answers to `approval`, by the key that selects each."""
    choices = {"y": ApprovalChoice("once", "Yes")}
    if rules := ", ".join(approval.rules):
        choices["a"] = ApprovalChoice("session", f"Yes, and allow {rules} for this session")
        choices["s"] = ApprovalChoice("always", "Yes, and save that rule for this project")
    return choices | {
        "n": ApprovalChoice("deny", "No"),
        "r": ApprovalChoice("explain", "No, and say what to do instead"),
    }


class Dialog:
    """One open dialog. `answer` resolves to the chosen value or the typed text, or to None if it is dismissed."""

    def __init__(
        self,
        kind: DialogKind,
        text: str,
        options: Sequence[Option] = (),
        on_preview: Callable[[str], None] | None = None,
    ) -> None:
        self.kind = kind
        self._text = text
        self._options = options
        self._on_preview = on_preview
        self.menu = Menu(options, shows_groups=True)
        self.answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._input = ""

    def set_input(self, text: str) -> None:
        """Record the typed `text`. A picker filters its options by it, and selects the best match."""
        self._input = text
        if self.kind == "pick":
            self.menu = Menu(filter_options(self._options, text), shows_groups=True)
            values = [option.value.casefold() for option in self.menu.options]
            if query := text.strip().casefold():
                ranks = [(value != query, query not in value) for value in values]
                self.menu.index = ranks.index(min(ranks)) if ranks else 0
            self.move_selection(0)

    def move_selection(self, offset: int) -> None:
        self.menu.move_selection(offset)
        if self._on_preview and self.menu.selected:
            self._on_preview(self.menu.selected.value)

    def submit_answer(self) -> None:
        """Close the dialog with the typed text if it accepts text, else with the selected option."""
        if self.kind in ("question", "secret") and self._input.strip():
            self.close(self._input.strip())
        elif self.menu.selected:
            self.close(self.menu.selected.value)
        elif self.kind == "secret":
            self.close("")

    def handle_key(self, key: str) -> None:
        """Close the dialog if `key` is the value of an option."""
        if any(option.value == key.lower() for option in self._options):
            self.close(key.lower())

    def close(self, answer: str | None) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)

    def draw_heading(self, style: TerminalStyle, width: int) -> list[Text]:
        if self.kind != "approval":
            return style.wrap_text(Text(style.sanitize_text(self._text), "bold"), width)
        reason = Text(style.sanitize_text(to_one_line(self._text, 400)))
        reason.highlight_regex(r"`[^`]+`", "code")
        return style.wrap_text(Text.assemble(("Allow it? ", "bold"), reason), width)

    def draw_body(self, style: TerminalStyle, width: int, height: int) -> list[Text]:
        if self.kind == "approval":
            return [line for option in self._options for line in self._draw_choice(option, style, width)]
        is_menu_hidden = not self._options or (self.kind == "question" and self._input)
        return [] if is_menu_hidden else self.menu.draw(style, width, height)

    def draw_hint(self, style: TerminalStyle) -> Text:
        return Text.assemble(GUTTER, style.join_with_dots(_HINTS[self.kind]))

    def _draw_choice(self, option: Option, style: TerminalStyle, width: int) -> list[Text]:
        """Return the lines of `option`. They are never truncated, because the user must see the whole rule."""
        is_selected = option is self.menu.selected
        prefix = Text(f"{style.symbols.prompt if is_selected else ' '} {option.value}  ", "title")
        return style.wrap_text(Text(style.sanitize_text(option.detail), "title" if is_selected else ""), width, prefix)
