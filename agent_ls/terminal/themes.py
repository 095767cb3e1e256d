"""Color palettes and status symbols. No theme sets a background color, so the terminal's own is kept."""

from typing import NamedTuple

from agent_ls.app.facade.config import Theme


class Palette(NamedTuple):
    """The Rich style of each role."""

    description: str
    accent: str
    muted: str
    success: str
    warning: str
    error: str
    code: str
    keyword: str
    string: str
    number: str


# fmt: off
THEMES: dict[Theme, Palette] = {
    "default": Palette("The terminal's own colours",
        "cyan", "dim", "green", "yellow", "red", "cyan", "magenta", "green", "yellow"),
    "light": Palette("For a light background",
        "#005faf", "#6c6c6c", "#00752a", "#9a5b00", "#c01c28", "#006b75", "#8526a8", "#00752a", "#9a5b00"),
    "ember": Palette("Warm orange and gold",
        "#ff8c42", "#9c8778", "#a9c26b", "#ffc857", "#f2545b", "#f7b786", "#ff8c42", "#d9c27e", "#f2919b"),
    "gruvbox": Palette("Retro and earthy",
        "#fabd2f", "#928374", "#b8bb26", "#fe8019", "#fb4934", "#8ec07c", "#fb4934", "#b8bb26", "#d3869b"),
    "dracula": Palette("Purple and pink",
        "#bd93f9", "#7c8bbd", "#50fa7b", "#ffb86c", "#ff5555", "#8be9fd", "#ff79c6", "#f1fa8c", "#bd93f9"),
    "mono": Palette("No colour",
        "bold", "dim", "none", "bold", "none", "none", "bold", "none", "none"),
}
# fmt: on


class Symbols(NamedTuple):
    """The symbol for each state, so that color is never the only indicator. Looked up by tool and todo status."""

    prompt: str = "\u203a"
    ok: str = "✓"
    error: str = "✗"
    denied: str = "⊘"
    running: str = "•"
    approval: str = "?"
    warning: str = "!"
    pending: str = "○"
    in_progress: str = "●"
    completed: str = "✓"
    queued: str = "↳"
    bullet: str = "•"
    bar: str = "│"
    rule: str = "─"
    dot: str = "·"
    ellipsis: str = "…"
    spinner: str = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


ASCII_SYMBOLS = Symbols(">", "+", "x", "-", "*", "?", "!", "[ ]", "[>]", "[x]", ">", "-", "|", "-", "-", "...", "|/-\\")
SCREEN_READER_SYMBOLS = ASCII_SYMBOLS._replace(
    prompt="You:",
    ok="Done:",
    error="Failed:",
    denied="Denied:",
    running="Started:",
    approval="Needs approval:",
    warning="Warning:",
    pending="To do:",
    in_progress="Doing:",
    completed="Done:",
    bar="",
    rule="",
)
