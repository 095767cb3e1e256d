"""The `read` tool: returns a page of numbered lines, or an image."""

from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from agent_ls.edits.text import BinaryFileError
from agent_ls.messages import Image
from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext, ToolError, is_always_read_only
from agent_ls.tools.output_limits import authorize_read_path, get_max_line_characters, truncate_lines
from agent_ls.tools.read_tracker import build_full_read_entry, build_range_read_entry
from agent_ls.workspace.disk import MAX_READ_BYTES
from agent_ls.workspace.files import decode_content

DEFAULT_PAGE_LINES = 2000
_MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the lowest limit among the providers.
_IMAGE_TYPES_BY_SIGNATURE = {b"\x89PNG\r\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}


class ReadArguments(ToolArguments, frozen=True):
    path: str
    offset: Annotated[int, Meta(ge=0, description="First line, from 1")] = 1
    limit: Annotated[int, Meta(ge=1, description="Number of lines")] = DEFAULT_PAGE_LINES


async def _run_read(arguments: ReadArguments, context: ToolContext) -> ToolCallOutput:
    path = await authorize_read_path("read", arguments.path, context)
    read_content = partial(read_file_page, path, max(arguments.offset, 1), arguments.limit, context)
    return await context.workspace.files.run_file_operation([path], read_content)


def read_file_page(path: Path, first_line: int, max_lines: int, context: ToolContext) -> ToolCallOutput:
    """Return up to `max_lines` numbered lines of `path` from the 1-based `first_line`, or the image that it contains.

    Raise `ToolError` if it is neither text nor an image. The caller authorizes the read.
    """
    files = context.workspace.files
    name = files.get_display_path(path)
    content = files.read_content(path, MAX_READ_BYTES)
    if content and content.is_directory:
        raise ToolError(f"{name} is a directory. Use ls.")
    if content is None or not content.is_file:
        raise ToolError(f"{name} is not a file.")
    if image_output := build_image_output(name, content.data, context):
        return image_output
    try:
        text = decode_content(content)
    except BinaryFileError:
        raise ToolError(f"{name} is a binary file of {len(content.data):,} bytes, so it cannot be shown.") from None
    return _build_page_output(name, text, first_line, max_lines, context)


def _build_page_output(name: str, text: str, first_line: int, max_lines: int, context: ToolContext) -> ToolCallOutput:
    """Return up to `max_lines` of `text` from `first_line`, as many as fit in a result, with the next page's offset."""
    if not text:
        return ToolCallOutput("(empty file)", read_fingerprints=build_full_read_entry(name, text))
    line_count = text.count("\n")
    if not text.endswith("\n"):
        line_count += 1
    if first_line > line_count:
        raise ToolError(f"offset={first_line} is out of range: {name} ends at line {line_count}. Use a smaller offset.")
    end_index = min(first_line - 1 + max_lines, line_count)
    lines = [line.removesuffix("\r") for line in text.split("\n", end_index)[first_line - 1 : end_index]]
    page_lines = truncate_lines((f"{number}\t{line}" for number, line in enumerate(lines, first_line)), context)
    last_complete_line = first_line + len(page_lines) - 1
    if not page_lines:  # The first line alone exceeds the size limit.
        page_lines = [f"{first_line}\t{_truncate_line(lines[0], get_max_line_characters(context))}"]
    last_line = first_line + len(page_lines) - 1
    if last_line < line_count:
        page_lines.append(f"[Lines {first_line}-{last_line} of {line_count}. Continue with offset={last_line + 1}.]")
    read_entry = build_range_read_entry(name, text, first_line, last_complete_line, line_count)
    return ToolCallOutput("\n".join(page_lines), read_fingerprints=read_entry)


def _truncate_line(line: str, max_characters: int) -> str:
    return f"{line[:max_characters]}[… {len(line) - max_characters:,} more characters: use grep or bash]"


def _detect_image_type(data: bytes) -> str | None:
    """Return the MIME subtype that the signature of `data` indicates, or None if it is not a supported image."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "webp"
    for signature, image_type in _IMAGE_TYPES_BY_SIGNATURE.items():
        if data.startswith(signature):
            return image_type
    return None


def check_image(name: str, byte_count: int, context: ToolContext) -> None:
    """Raise `ToolError` if the model does not accept images, or the image `name` of `byte_count` bytes is too large."""
    if not context.supports_images:
        raise ToolError(f"{name} is an image, and this model is not known to support images.")
    if byte_count > _MAX_IMAGE_BYTES:
        raise ToolError(f"{name} has {byte_count / 1e6:.1f} MB; the limit for an image is {_MAX_IMAGE_BYTES / 1e6} MB.")


def build_image_output(name: str, data: bytes, context: ToolContext) -> ToolCallOutput | None:
    """Return `data` as an image result, or None if it is not an image. Raise `ToolError` if it cannot be sent."""
    if not (image_type := _detect_image_type(data)):
        return None
    import base64

    check_image(name, len(data), context)
    return ToolCallOutput(f"Image {name}", images=(Image(f"image/{image_type}", base64.b64encode(data).decode()),))


TOOL = Tool(
    name="read",
    description="Read a file (numbered lines) or an image.",
    arguments_type=ReadArguments,
    run=_run_read,
    is_read_only=is_always_read_only,
    kind="read",
)
