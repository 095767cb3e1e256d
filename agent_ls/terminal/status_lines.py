"""Draws the lines around the input box: the spinner, the queue and the footer."""

import time

from rich.text import Text

from agent_ls.app.facade.config import Settings
from agent_ls.terminal.chat import Chat
from agent_ls.terminal.style import GUTTER, TerminalStyle
from agent_ls.terminal.transcript import format_duration
from agent_ls.text import to_one_line

POSTURE_ROLES = {"plan": "accent", "ask": "muted", "auto": "warning", "full": "error"}
_MAX_VISIBLE_PROMPTS = 3


def draw_spinner(activity: str, started_at: float, style: TerminalStyle, width: int) -> Text:
    seconds = time.monotonic() - started_at
    frame = style.symbols.spinner[int(seconds * 10) % len(style.symbols.spinner)]
    suffix = style.join_with_dots([format_duration(seconds), "esc interrupts"])
    label = style.truncate_line(
        Text(style.sanitize_text(to_one_line(activity or "Working"))), width - suffix.cell_len - 5
    )
    return Text.assemble((frame, "accent"), " ", style.join_with_dots([label, suffix]))


def draw_queue(prompts: list[str], style: TerminalStyle) -> list[Text]:
    lines = [
        Text(f"{style.symbols.queued} {style.sanitize_text(to_one_line(prompt))}")
        for prompt in prompts[-_MAX_VISIBLE_PROMPTS:]
    ]
    if prompts:
        lines.append(Text.assemble(GUTTER, style.join_with_dots([f"{len(prompts)} queued", "up edits"])))
    return lines


def get_posture(chat: Chat, settings: Settings) -> str:
    return chat.status.posture if chat.status else settings.posture


def draw_footer(chat: Chat, settings: Settings, style: TerminalStyle, width: int) -> list[Text]:
    """Return the footer: one line if it fits in `width`, else two. It shows `settings` until the agent is open."""
    status = chat.status
    posture = get_posture(chat, settings)
    model = (status.model or "no model") if status else settings.model or ""
    left: list[Text | str] = [Text(posture, "bold" if posture == "ask" else POSTURE_ROLES[posture]), model]
    right: list[Text | str] = []
    if status:
        phase = status.phase or ("" if status.behavior == "verify" else f"behavior {status.behavior}")
        left += [f"thinking {status.thinking}" if status.thinking else "", phase]
        right = [
            _draw_context_usage(status.context_tokens, status.context_window),
            _format_cost(status.cost),
            chat.branch,
        ]
    first, second = (Text.assemble(GUTTER, style.join_with_dots(parts)) for parts in (left, right))
    if (padding := width - first.cell_len - second.cell_len) >= 0:
        return [Text.assemble(first, " " * padding, second)]
    return [first, second] if right else [first]


def _draw_context_usage(token_count: int, context_window: int | None) -> Text:
    if not context_window:
        return Text(f"{_format_token_count(token_count)} tokens", "muted")
    used_fraction = token_count / context_window
    role = "error" if used_fraction > 0.9 else "warning" if used_fraction > 0.7 else "muted"
    return Text(f"{used_fraction:.0%} of {_format_token_count(context_window)}", role)


def _format_token_count(token_count: int) -> str:
    if token_count >= 999_500:
        return f"{token_count / 1e6:.2g}M"
    return f"{token_count / 1e3:.0f}k" if token_count >= 1000 else str(token_count)


def _format_cost(dollars: float | None) -> str:
    if dollars is None:
        return "cost unknown"
    return f"${dollars:.3f}" if 0 < dollars < 0.1 else f"${dollars:.2f}"
