"""Builds a user message from a prompt, its attachments, and its `@path`, `@path:10-20` and `@diff` mentions."""

import asyncio
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from agent_ls.errors import AgentError, UsageError
from agent_ls.events import Notice
from agent_ls.frontend import Attachment, Attachments, Excerpt
from agent_ls.messages import Image, Message, UserMessage
from agent_ls.text import to_one_line, to_valid_unicode
from agent_ls.tools.base import ToolCallOutput, ToolContext, ToolDeniedError
from agent_ls.tools.builtin import ls, read
from agent_ls.tools.output_limits import authorize_read_path, truncate_lines

DIFF_MENTION = "diff"
_MENTION_PATTERN = r"""(?<![^\s(])@(?:"([^"\0\n]+)"(\S*)|([^\s\0]+))"""
_LINE_RANGE_PATTERN = r"(?::|#L)(\d{1,9})(?:-L?(\d{1,9}))?$"
_TRAILING_PUNCTUATION = ".,;:!?)'\""

_Item = Attachment | Excerpt | Image | str
"""An attachment, or `DIFF_MENTION`."""


async def build_user_message(
    prompt: str,
    attachments: Attachments,
    start_directory: Path,
    context: ToolContext,
    previous_messages: Sequence[Message] = (),
    *,
    expand_mentions: bool = True,
) -> UserMessage:
    """Return a message with `prompt`, the content of each attachment and mention, and their directories' instructions.

    Instructions that `previous_messages` already contain are not repeated. Raises `UsageError` if one of `attachments`
    cannot be read. An unreadable mention, or an attachment that the policy denies, only causes a warning.
    """
    mentions = dict.fromkeys(_find_mentions(prompt, start_directory, context) if expand_mentions else ())
    sections: list[str] = []
    images: list[Image] = []
    fingerprints: dict[str, str] = {}
    paths: list[Path] = []
    for item in (*attachments, *(mention for mention in mentions if mention not in attachments)):
        try:
            output = await _render_item(item, context, is_explicit=item in attachments)
        except (AgentError, OSError) as error:
            name = _get_item_name(item, context)
            if item in attachments and not isinstance(error, ToolDeniedError):
                raise UsageError(f"Cannot attach {name}: {error}") from None
            context.emit(Notice(f"{name} was not attached. {error}", "warning"))
            continue
        sections.append(output.text)
        images += output.images
        fingerprints |= output.read_fingerprints
        if (isinstance(item, Excerpt) or (isinstance(item, Attachment) and item.content)) and item.path:
            paths.append(item.path)
    if paths:
        sections.append(context.project_context.render_nested_instructions(paths, previous_messages))
    text = "\n\n".join([prompt, *map(context.redactor.redact_secrets, filter(None, sections))])
    return UserMessage(to_valid_unicode(text), tuple(images), prompt, fingerprints)


def _find_mentions(prompt: str, start_directory: Path, context: ToolContext) -> Iterator[Attachment | str]:
    """Yield the mentions in `prompt`. Only existing paths count, so a decorator or an email address stays text."""
    if "@" not in prompt:
        return
    files = context.workspace.files
    for quoted, suffix, unquoted in re.findall(_MENTION_PATTERN, prompt):
        if unquoted.rstrip(_TRAILING_PUNCTUATION) == DIFF_MENTION:
            yield DIFF_MENTION
            continue
        parses = _parse_mention(quoted + suffix, quoted) if quoted else _parse_mention(unquoted, None)
        candidates = (
            (path, lines) for name, lines in parses for path in (start_directory / name, files.get_absolute_path(name))
        )
        for path, lines in candidates:
            if os.path.isfile(path) or files.get_buffer_text(path) is not None or (os.path.isdir(path) and not lines):
                yield Attachment(path, lines)
                break


def _parse_mention(text: str, quoted_name: str | None) -> Iterator[tuple[str, tuple[int, int] | None]]:
    """Yield each file name and line range that `text` may denote, given that punctuation may follow a mention."""
    trimmed = text.rstrip(_TRAILING_PUNCTUATION)
    match = re.search(_LINE_RANGE_PATTERN, trimmed)
    if not quoted_name:
        yield from ((name, None) for name in (text, trimmed) if name.strip("./"))
    if match and match.start():
        first_line, last_line = sorted(max(int(number), 1) for number in (match[1], match[2] or match[1]))
        yield trimmed[: match.start()], (first_line, last_line)
    if quoted_name or text == "./":
        yield quoted_name or text, None


def _get_item_name(item: _Item, context: ToolContext) -> str:
    if isinstance(item, Attachment):
        return context.workspace.files.get_display_path(Path(os.path.normpath(item.path)))
    if isinstance(item, Excerpt):
        return item.label
    return f"@{item}" if isinstance(item, str) else "the image"


async def _render_item(item: _Item, context: ToolContext, *, is_explicit: bool) -> ToolCallOutput:
    """Return `item` as the model receives it, or raise `AgentError`. `is_explicit` is false for a mention."""
    if isinstance(item, Image):
        read.check_image("It", len(item.base64) * 3 // 4, context)
        return ToolCallOutput("", images=(item,))
    if isinstance(item, Excerpt):
        if item.path and context.policy.is_hidden(item.path):
            await context.authorize(context.policy.evaluate_paths("read", [item.path], write=False), item.label)
        label = to_one_line(item.label).replace('"', "'")
        return ToolCallOutput(f'<excerpt label="{label}">\n{item.text}\n</excerpt>')
    if isinstance(item, str):
        return ToolCallOutput(f"<diff>\n{await asyncio.to_thread(_get_uncommitted_diff, context)}\n</diff>")
    name = _get_item_name(item, context)
    path = Path(os.path.realpath(item.path))
    if not item.content:
        return ToolCallOutput(f"[The user is in {name}.]")
    # An explicit attachment may be outside the workspace, but deny rules and secret files still apply to it.
    if not is_explicit or context.policy.is_hidden(item.path) or context.policy.is_hidden(path):
        path = await authorize_read_path("ls" if path.is_dir() else "read", str(item.path), context)
    if path.is_dir():
        return ToolCallOutput(
            f'<folder path="{name}">\n{await asyncio.to_thread(ls.format_directory_listing, path, context)}\n</folder>'
        )
    first_line, last_line = item.lines or (1, read.DEFAULT_PAGE_LINES)
    page = await asyncio.to_thread(read.read_file_page, path, first_line, last_line - first_line + 1, context)
    selection = f' selected="{first_line}-{last_line}"' if item.lines else ""
    text = f'<file path="{name}"{selection}>\n{page.text}\n</file>'
    return ToolCallOutput(text, images=page.images, read_fingerprints={} if item.lines else page.read_fingerprints)


def _get_uncommitted_diff(context: ToolContext) -> str:
    from agent_ls.context.git_diffs import build_uncommitted_diff

    diff = build_uncommitted_diff(context.workspace.files, context.policy.is_hidden)
    return truncate_diff(diff, context) or "Nothing has changed since the last commit."


def truncate_diff(diff: str, context: ToolContext, revision_range: str | None = None) -> str:
    """Cut `diff` to the size of a tool result, and name the git command that prints the rest.

    `revision_range` is None for uncommitted changes.
    """
    lines = diff.removesuffix("\n").split("\n")
    kept_lines = truncate_lines(lines, context)
    if len(kept_lines) < len(lines):
        command = f"git diff {revision_range}" if revision_range else "git status and git diff HEAD"
        kept_lines.append(f"[{len(kept_lines):,} of {len(lines):,} lines. Use {command} for the rest.]")
    return "\n".join(kept_lines)
