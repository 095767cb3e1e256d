"""The fuzz target for patches.

An input is a file's content, a NUL, and a second text that is used as a patch, a shell command and the new content.
"""

from contextlib import suppress

from agent_ls.edits.diff import format_unified_diff
from agent_ls.edits.errors import EditError
from agent_ls.edits.patch import extract_patch_from_command, parse_patch
from agent_ls.edits.text import decode_text
from agent_ls.text import to_valid_unicode
from tests.edits.test_patch import HEADER_LINES, HUNK_LINES, PATCHES, REJECTED_PATCHES

SEED_INPUTS = [
    f"{text}\0{patch}".encode(errors="surrogateescape")
    for text, patch, _ in [*PATCHES.values(), *REJECTED_PATCHES.values()]
]
SEED_INPUTS += [b"\0cd 'a b' && apply_patch <<-'E'\n\t*** Begin Patch\n\t*** Add File: f\n\t+a\n\t*** End Patch\nE\n"]
DICTIONARY_TOKENS = [f"{line}\n" for line in HEADER_LINES + HUNK_LINES]
DICTIONARY_TOKENS += ["\r\n", "\ufeff", "\t", "    ", "\u201c", "\ufffd"]


def check_input(data):
    """Assert that `data` raises nothing but `EditError`, and that the diff of its two texts round-trips."""
    old_data, _, new_data = data.partition(b"\0")
    patch = new_data.decode(errors="replace")
    extract_patch_from_command(patch)
    with suppress(EditError):
        decoded = decode_text(old_data)
        for file_patch in parse_patch(patch):
            assert file_patch.path
            decoded.encode(file_patch.apply("" if file_patch.kind == "add" else decoded.text).text)
    with suppress(EditError):
        old_text = to_valid_unicode(decode_text(old_data).text)
        new_text = to_valid_unicode(decode_text(new_data).text)
        (file_patch,) = parse_patch(format_unified_diff("f", "f", old_text, new_text))
        assert file_patch.apply(old_text).text == new_text, "Applying the generated diff did not produce new_text."
