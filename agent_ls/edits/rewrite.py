"""The whole-file replacement of the `write` tool."""

from agent_ls.edits.placeholder import reject_placeholders
from agent_ls.edits.restyle import restyle_lines
from agent_ls.edits.text import (
    detect_line_ending,
    lacks_final_newline,
    split_lines,
    split_without_endings,
    strip_line_ending,
)
from agent_ls.edits.undecodable import REPLACEMENT_CHARACTER, UndecodableByteRestorer, mask_undecodable_bytes


def rewrite_text(old_text: str | None, content: str) -> str:
    """Return `content` with the line endings and undecodable bytes of `old_text`, which is None for a new file.

    Raises `EditError` if `content` has a placeholder for old lines, or a U+FFFD whose byte is ambiguous.
    """
    if not old_text:
        return content
    old_lines = split_without_endings(
        mask_undecodable_bytes(old_text) if REPLACEMENT_CHARACTER in content else old_text
    )
    new_lines = split_without_endings(content)
    reject_placeholders(old_lines, new_lines, include_bare_ellipsis=True)
    ending = detect_line_ending(old_text if "\n" in old_text else content)
    restorer = UndecodableByteRestorer(old_text)
    text = "".join(restyle_lines(split_lines(old_text), old_lines, new_lines, ending, restorer.restore_bytes))
    return strip_line_ending(text) if lacks_final_newline(content) else text
