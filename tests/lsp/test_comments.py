"""Parsing and removal of `agent:` request comments in each comment syntax."""

import pytest

from agent_ls.lsp.documents.comment_requests import find_comment_requests


def extract_request(text):
    """Return the request in the only comment of `text`, and `text` with that comment removed."""
    lines = text.splitlines(keepends=True)
    [comment] = find_comment_requests(lines, range(len(lines)))
    return comment.request, "".join([*lines[: comment.start], comment.remaining_text, *lines[comment.end :]])


LINE_COMMENT_PREFIXES = ["#", "##", "//", "///", "//!", "--", ";;", "%", '"', "'", "!", "REM", "::", "..", "dnl", "*"]
BLOCK_COMMENT_DELIMITERS = [
    "/* */",
    "/** */",
    "<!-- -->",
    "(* *)",
    "{- -}",
    "{# #}",
    "{/* */}",
    "--[[ ]]",
    "<# #>",
    "<%# %>",
    "{{! }}",
]


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize("syntax", [f"{prefix} " for prefix in LINE_COMMENT_PREFIXES] + BLOCK_COMMENT_DELIMITERS)
def test_full_line_comment_is_removed_with_its_line(syntax, line_ending):
    comment = syntax.replace(" ", " Agent: use a/b - c ")
    assert extract_request(f"a{line_ending}  {comment}{line_ending}b") == ("use a/b - c", f"a{line_ending}b")


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("x = 1  # agent: do it\r\ny", "x = 1\r\ny"),
        ("x = 1 #agent:do it", "x = 1"),
        ("f(/* agent: do it */ x);\n", "f(x);\n"),
        ("a\n/* agent: do\n * it\n */\nb\n", "a\nb\n"),
        ("/*\n * agent: do it */\nb\n", "/*\n */\nb\n"),
        ("# agent: do it\n# my own comment\n", "# my own comment\n"),
    ],
)
def test_text_around_a_comment_is_preserved(text, expected_text):
    assert extract_request(text) == ("do it", expected_text)


@pytest.mark.parametrize(
    "line",
    [
        "agent: x",
        "  agent: x",
        "# user-agent: x",
        'h = "agent: x"',
        '"agent: x",',
        "# agent:",
        "/* agent: x",
        "a#agent: x",
    ],
)
def test_similar_text_is_not_parsed_as_a_request(line):
    assert not list(find_comment_requests([line], range(1)))
