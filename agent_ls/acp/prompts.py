"""Converts the content blocks of `session/prompt` to a prompt text and attachments."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from agent_ls.acp.params import ContentBlock, ImageBlock, LinkBlock, Resource, ResourceBlock, TextBlock
from agent_ls.app.facade.workspace import WorkspaceFiles
from agent_ls.frontend import Attachment, Excerpt
from agent_ls.messages import Image

type PromptAttachment = Attachment | Excerpt | Image


def parse_prompt(blocks: Sequence[ContentBlock], files: WorkspaceFiles) -> tuple[str, list[PromptAttachment]]:
    """Return the text and the attachments of `blocks`. In the text, a link or a resource is replaced by its name."""
    text = ""
    attachments: list[PromptAttachment] = []
    for block in blocks:
        block_text = ""
        match block:
            case TextBlock():
                block_text = block.text
            case ImageBlock():
                attachments.append(Image(block.mime_type, block.data))
            case LinkBlock():
                block_text = _format_uri(block.uri, files)
                if (path := _parse_file_path(block.uri)) and path.is_file():
                    attachments.append(Attachment(path, _parse_line_range(block.uri)))
            case ResourceBlock():
                block_text = _format_uri(block.resource.uri, files)
                attachments.append(_convert_resource(block.resource, block_text))
        if text[-1:].strip() and block_text[:1].strip():
            text += " "
        text += block_text
    return text.strip() or ("See the attachment." if attachments else ""), attachments


def _convert_resource(resource: Resource, name: str) -> PromptAttachment:
    if resource.text is not None:
        return Excerpt(name, resource.text, _parse_file_path(resource.uri))
    if resource.mime_type and resource.mime_type.startswith("image/"):
        return Image(resource.mime_type, resource.blob)
    return Excerpt(name, "[Binary data, not shown.]")


def _parse_file_path(uri: str) -> Path | None:
    """Return the path of a `file:` URI or an absolute path, with its parent resolved. Return None for other input."""
    if not uri.startswith(("file:", "/")):
        return None
    try:
        path = uri if uri.startswith("/") else unquote(urlsplit(uri).path, errors="surrogateescape")
    except ValueError:
        return None
    return None if "\0" in path else Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _parse_line_range(uri: str) -> tuple[int, int] | None:
    """Return the first and last line in the fragment of `uri`. Zed writes `#L3:9`, and other clients `#L3-L9`."""
    match = re.search(r"#L?([1-9]\d{0,8})(?:[-:]L?(\d{1,9}))?$", uri)
    if match is None:
        return None
    first_line = int(match[1])
    return first_line, max(first_line, int(match[2] or 0))


def _format_uri(uri: str, files: WorkspaceFiles) -> str:
    """Return the display path and line range of a file URI, or any other `uri` unchanged."""
    path = _parse_file_path(uri)
    if path is None:
        return uri
    line_range = _parse_line_range(uri)
    return files.get_display_path(path) + (f":{line_range[0]}-{line_range[1]}" if line_range else "")
