"""Whole-file replacement and the detection of placeholders."""

import pytest
from hypothesis import assume, given

from agent_ls.edits.errors import EditError
from agent_ls.edits.rewrite import rewrite_text
from agent_ls.edits.text import to_lf
from agent_ls.edits.undecodable import mask_undecodable_bytes
from tests.edits.strategies import texts

OLD_TEXT = "head\none\ntwo\nthree\nfour\ntail\n"


@pytest.mark.parametrize(
    ("old_text", "content", "expected"),
    [
        (None, "a\r\n# ... rest unchanged\nb", "a\r\n# ... rest unchanged\nb"),
        ("no ending", "a\r\nb\r\n", "a\r\nb\r\n"),
        ("a\n", "a\r\nb\r\n", "a\nb\n"),
        ("a\r\nb\nc\r\n", "a\nB\nc\nd\n", "a\r\nB\nc\r\nd\r\n"),
        ("a\r\nb", "a\nb\nc", "a\r\nb\r\nc"),
        ("a\r\n", "", ""),
        ("caf\udce9\nn\udce8 1\n", "top\ncaf\ufffd\nn\ufffd 2\n", "top\ncaf\udce9\nn\udce8 2\n"),
        ("a\udce9\nx\ny\nb\udce8\n", "b\ufffd\nx\ny\na\ufffd\n", "b\udce8\nx\ny\na\udce9\n"),
    ],
)
def test_rewrite_keeps_line_endings_and_undecodable_bytes(old_text, content, expected):
    assert rewrite_text(old_text, content) == expected


@given(texts)
def test_rewrite_with_masked_text_changes_no_byte(text):
    assume("\r\r" not in text)
    assert rewrite_text(text, mask_undecodable_bytes(to_lf(text))) == text


@pytest.mark.parametrize(
    "line",
    [
        "# ... rest of the file unchanged ...",
        "// ... existing code ...",
        "    // ...existing code...",
        "/* ... other methods ... */",
        "{/* rest of the component remains the same */}",
        "<!-- ... remaining sections unchanged ... -->",
        "# (rest of the code)",
        "# Rest of the file remains unchanged",
        "# rest unchanged",
        "// Existing code here",
        "// everything else stays the same",
        "-- omitted for brevity",
        "[... previous content ...]",
        "... (unchanged)",
        "# \u2026 same as before",
        "// ... rest of the handlers",
        "# ...",
        "...",
    ],
)
def test_placeholder_is_rejected(line):
    with pytest.raises(EditError, match="placeholder"):
        rewrite_text(OLD_TEXT, f"head\n{line}\ntail\n")


@pytest.mark.parametrize(
    "line",
    [
        "  ...rest,",
        "  ...existing",
        "[...rest]",
        'print("... rest unchanged ...")',
        "# Process the remaining items...",
        "# The input is returned unchanged",
        "# Leave existing files alone",
        "// the rest of the line is a comment",
        "# ... and so the loop ends",
        "... total = 1",
        "def f():\n    ...",
        "Loading...",
    ],
)
def test_code_that_resembles_placeholder_is_accepted(line):
    assert rewrite_text(OLD_TEXT, f"head\n{line}\ntail\n") == f"head\n{line}\ntail\n"


def test_placeholder_is_accepted_if_it_replaces_nothing_or_already_exists():
    content = OLD_TEXT.replace("head", "HEAD") + "// ... existing code ...\n"
    assert rewrite_text(OLD_TEXT, content) == content
    assert rewrite_text(content, "// ... existing code ...\n") == "// ... existing code ...\n"
