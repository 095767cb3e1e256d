"""The pure text functions with which a frontend keeps an editor's buffers in sync."""

from agent_ls.edits.align import measure_common_prefix
from agent_ls.edits.buffer import is_same_text, overlay_buffer
from agent_ls.edits.diff import Splice, compute_splices
from agent_ls.edits.merge import try_merge_texts
from agent_ls.edits.text import BOM, decode_text, get_line_ending, split_without_endings, strip_line_ending, to_lf

__all__ = [
    "BOM",
    "Splice",
    "compute_splices",
    "decode_text",
    "get_line_ending",
    "is_same_text",
    "measure_common_prefix",
    "overlay_buffer",
    "split_without_endings",
    "strip_line_ending",
    "to_lf",
    "try_merge_texts",
]
