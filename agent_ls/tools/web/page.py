"""Converts a downloaded page to a tool result: Markdown, plain text or an image."""

import asyncio
import re
from pathlib import Path

import httpx

from agent_ls.ids import create_id
from agent_ls.shell.output import create_output_file, get_output_directory
from agent_ls.text import to_valid_unicode
from agent_ls.tools.base import ToolCallOutput, ToolContext, ToolError
from agent_ls.tools.builtin.read import build_image_output
from agent_ls.tools.output_limits import get_max_line_characters, truncate_lines
from agent_ls.tools.web.download import Page, download_page, get_ascii_host

_MAX_ERROR_BODY_CHARACTERS = 1000
_MAX_HEADING_CHARACTERS = 200
_MAX_QUOTED_CHARSET_CHARACTERS = 40
_MAX_CONVERSION_WARNINGS = 3
_CHARSET_SCAN_BYTES = 1024


async def fetch_page(url_text: str, context: ToolContext) -> ToolCallOutput:
    """Download `url_text` and return it as text or an image. Raise `ToolError` unless the HTTP status is 2xx.

    Text that does not fit in the result is saved to a file, and the result says at which offset to continue.
    """

    async def authorize_url(url: httpx.URL) -> None:
        await context.authorize(context.policy.evaluate_tool("webfetch", get_ascii_host(url)), str(url))

    page = await download_page(url_text, authorize_url, context.policy.private_hosts)
    if page.response.is_success and (image_output := build_image_output(str(page.url), page.body, context)):
        return image_output
    text = context.redactor.redact_secrets(await asyncio.to_thread(_extract_text, page))
    if not page.response.is_success:
        excerpt = text[:_MAX_ERROR_BODY_CHARACTERS]
        raise ToolError(f"{page.url} returned HTTP {page.response.status_code}.\n{excerpt}".strip())
    all_lines = [f"[Fetched {page.url}]", *(text or "(no text: the page may need JavaScript)").split("\n")]
    lines = truncate_lines(all_lines, context)
    if len(lines) == len(all_lines):
        return ToolCallOutput("\n".join(lines))
    path = await asyncio.to_thread(_save_text, text)
    complete_line_count = max(len(lines) - 1, 0)  # The heading is not a line of the file.
    if not complete_line_count:
        lines = [all_lines[0][:_MAX_HEADING_CHARACTERS], all_lines[1][: get_max_line_characters(context)]]
    return ToolCallOutput(
        "\n".join([*lines, f"[It continues: grep {path}, or read it with offset={complete_line_count + 1}.]"])
    )


def _extract_text(page: Page) -> str:
    """Decode the body of `page`, and convert HTML to Markdown. Raise `ToolError` if it cannot be decoded as text."""
    media_type = page.response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type:
        is_html = media_type in ("text/html", "application/xhtml+xml")
    else:
        is_html = bool(re.match(rb"(?i)\s*<(!doc|html)", page.body))
    meta_tag = re.search(rb"(?i)<meta[^>]+charset=\W?([\w-]+)", page.body[:_CHARSET_SCAN_BYTES]) if is_html else None
    charset = page.response.charset_encoding or (meta_tag[1].decode() if meta_tag else "utf-8")
    try:
        text = to_valid_unicode(page.body.decode(charset, "replace")).removeprefix("\ufeff").replace("\r\n", "\n")
    except LookupError, ValueError:
        raise ToolError(
            f"{page.url} declares the unknown charset {charset[:_MAX_QUOTED_CHARSET_CHARACTERS]!r}."
        ) from None
    if "\0" in text or media_type == "application/pdf":
        raise ToolError(f"{page.url} is {media_type or 'binary'} ({len(page.body):,} bytes), not text or an image.")
    return (_convert_to_markdown(text, str(page.url)) if is_html else text).rstrip()


def _convert_to_markdown(html: str, url: str) -> str:
    """Return `html` as Markdown with links resolved against `url`, followed by the converter's first warnings."""
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        base_url=url,
        bullets="-",
        compact_tables=True,
        extract_metadata=False,
        inline_data_media="alt_text_only",
        preprocessing=PreprocessingOptions(remove_forms=False),  # Some frameworks put the whole page in a form.
    )
    try:
        result = convert(html, options)
    except Exception as error:  # The library has no base class for its errors.
        raise ToolError(f"The HTML of {url} could not be converted: {error}") from None
    warnings = "".join(f"\n[{warning.message}]" for warning in result.warnings[:_MAX_CONVERSION_WARNINGS])
    return (result.content or "") + warnings


def _save_text(text: str) -> Path:
    """Save `text` in the directory for long command output, which the model may read and which is pruned by age."""
    path = get_output_directory() / f"{create_id()}.md"
    with create_output_file(path) as file:
        file.write(text.encode(errors="replace"))
    return path
