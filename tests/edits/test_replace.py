"""Exact and loose string replacement, with its notes and errors."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from agent_ls.edits.errors import EditError
from agent_ls.edits.replace import replace_text
from agent_ls.edits.text import to_lf
from tests.edits.strategies import texts

# name: text, old_string, new_string, expected text
EDITS = {
    "fills an empty file": ("", "", "a\r\n", "a\r\n"),
    "adds a line within a CRLF line": ("a\r\nb\r\n", "a", "a\nz", "a\r\nz\r\nb\r\n"),
    "takes CRLF arguments for an LF file": ("a\nb\n", "a\r\nb", "a\r\nz\r\nb", "a\nz\nb\n"),
    "changes endings if they are the only change": ("a\r\nb\n", "a\r\n", "a\n", "a\nb\n"),
    "starts at a line break": ("a\r\nb\r\nc\r\n", "\nb", "", "a\r\nc\r\n"),
    "keeps mixed endings": ("a\r\nb\nc\r\nd\r\n", "a\nb\nc", "A\nB\nc\nz", "A\r\nB\nc\r\nz\r\nd\r\n"),
    "inserts above a minority ending": ("a\r\nb=1\nc\r\n", "b=1", "z\nb=2", "a\r\nz\r\nb=2\nc\r\n"),
    "removes the correct one of two duplicates": ("x\r\na\na\r\n", "x\na\n", "x\n", "x\r\na\r\n"),
    "joins lines with mixed endings": ("a\nb\r\nc\n", "a\n", "a ", "a b\r\nc\n"),
    "adds no final newline though old_string has one": ("a\nb", "b\n", "c\nd\n", "a\nc\nd"),
    "keeps a final lone CR": ("a \nb\r", "a\n", "c\n", "c\nb\r"),
    "prefers the exact match": ("a \nb\na\nb\n", "a\nb", "c", "a \nb\nc\n"),
    "prefers trailing space to indentation": ("  a\n  b\na \nb\n", "a\nb", "c", "  a\n  b\nc\n"),
    "keeps the whitespace of unchanged lines": ("a  \n  \nb\n", "a\n\nb", "a\n\nc", "a  \n  \nc\n"),
    "tolerates trailing space in partial lines": (
        "x = f(a, \n  b) + 1\n",
        "f(a,\n  b)",
        "f(a,\n  c)",
        "x = f(a, \n  c) + 1\n",
    ),
    "tolerates quotes in part of a line": (
        "\u2018a\u2019 it\u2019s 5 \u2014\n",
        "it's 5",
        "it is",
        "\u2018a\u2019 it is \u2014\n",
    ),
    "does not put curly quotes into plain code": ('m = "a"\n', "m = \u201ca\u201d", "m = \u201cb\u201d", 'm = "b"\n'),
    "tolerates a no-break space": ("a\u00a0b\nc\n", "a b\nc", "a b\nd", "a\u00a0b\nd\n"),
    "tolerates blank lines around": ("x\n  a\n  b\ny\n", "\na\nb\n\n", "\na\nc\n\n", "x\n  a\n  c\ny\n"),
    "leaves blank lines unindented": ("  a\n  b\n", "a\nb", "a\n\n  c\nb", "  a\n\n    c\n  b\n"),
    "shifts and keeps CRLF": ("  a\r\n  b\r\n", "a\nb", "a\nc\nb", "  a\r\n  c\r\n  b\r\n"),
    "nests with tabs in a tab file": ("\ta\n\tb\n", "a\nb", "if x {\n    a\n}\nb", "\tif x {\n\t\ta\n\t}\n\tb\n"),
    "reads two spaces as a tab": ("\ta\n\t\tb\n", "  a\n    b", "  a\n    b\n      c", "\ta\n\t\tb\n\t\t\tc\n"),
    "reads a tab and a shift": ("\t\ta\n", "    a", "    a\n        b", "\t\ta\n\t\t\tb\n"),
    "keeps alignment suffix tabs": ("\t\ta\n\t\tb\n", "\ta\n\tb", "\ta\n\t     c\n\tb", "\t\ta\n\t\t     c\n\t\tb\n"),
    "turns tabs into the file's spaces": ("f:\n  g:\n    a\n", "\ta", "\ta\n\t\tb", "f:\n  g:\n    a\n      b\n"),
    "shifts when the match starts inside indentation": ("    a\n", "  a", "  a\n  b", "    a\n    b\n"),
    "shifts a new block inside indentation": ("    a\n", "  a", "  if x:\n    a", "    if x:\n      a\n"),
    "keeps lines that have the correct depth": ("    a\n", "  a", "  a\n    b", "    a\n    b\n"),
    "is literal when the match has no indentation": ("f:\n  a\n", "a", "a\n\ng:", "f:\n  a\n\ng:\n"),
    "removes a line with its indentation": ("  a\n  b\n", "a\n", "", "  b\n"),
    "keeps an undecodable byte on an unchanged line": ("\udce9\na\n", "\ufffd\na", "\ufffd\nb", "\udce9\nb\n"),
    "keeps an undecodable byte on a changed line": ("20\udcb0C\n", "20\ufffdC", "25\ufffdC", "25\udcb0C\n"),
    "keeps undecodable bytes that are swapped": (
        "a\udce9 b\udce8\n",
        "a\ufffd b\ufffd",
        "b\ufffd a\ufffd",
        "b\udce8 a\udce9\n",
    ),
    "keeps the right undecodable byte of two": ("a\udce9 b\udce8\n", "a\ufffd b\ufffd", "b\ufffd", "b\udce8\n"),
    "copies an undecodable byte from elsewhere": ("caf\udce9\nx\n", "x", "le caf\ufffd", "caf\udce9\nle caf\udce9\n"),
    "keeps undecodable bytes on a loose match": (
        "  \udce9 1\n  b\n",
        "\ufffd 1\nb",
        "\ufffd 2\nb",
        "  \udce9 2\n  b\n",
    ),
    "writes a real U+FFFD into a UTF-8 file": ("a\n", "a", "\ufffd", "\ufffd\n"),
    "keeps the lines of several ellipses": (
        "a\n1\nb\n2\nc\n",
        "a\n...\nb\n...\nc",
        "A\n...\nb\n...\nC",
        "A\n1\nb\n2\nC\n",
    ),
    "allows an unchanged last part to repeat": (
        "f {\n 1\n}\ng {\n}\n",
        "f {\n ...\n}",
        "h {\n ...\n}",
        "h {\n 1\n}\ng {\n}\n",
    ),
    "shifts around an ellipsis": ("  a\r\n  1\r\n  b\r\n", "a\n...\nb", "a\nz\n...\nB", "  a\r\n  z\r\n  1\r\n  B\r\n"),
    "writes an ellipsis as a body": ("f:\n a\n b\n c\n", " a\n b\n c", " ...", "f:\n ...\n"),
}

# name: text, old_string, new_string, pattern of the error message
REJECTED_EDITS = {
    "no change": ("a\n", "a", "a", "the same"),
    "already applied": ("a\nb\n", "a \nb", "a\nb", "already"),
    "two exact matches": ("a\nb\na\n", "a", "c", r"2 places \(lines 1, 3\)"),
    "ambiguity across endings": ("a\r\nb\r\na\nb\n", "a\nb", "c", "lines 1, 3"),
    "ambiguity across depths": ("  a\n  b\n    a\n    b\n", "a\nb", "c", "lines 1, 3"),
    "ambiguity of a line and a part": ("it\u2019s\nso it\u2019s\n", "it's", "c", "lines 1, 2"),
    "ambiguity across undecodable bytes": ("a\udce9\na\udce8\n", "a\ufffd", "c", "lines 1, 2"),
    "many exact matches": ("a\n" * 50, "a\na\n", "c", "more than 8 places"),
    "many loose matches": (" a\n" * 3000, "a\na\n", "c", "None is exact"),
    "part of a word, loosely": ("max = 1 \ny = 2\n", "x = 1\ny = 2", "c", "not found"),
    "part of a number, loosely": ("x = 1 \ny = 25\n", "x = 1\ny = 2", "c", "not found"),
    "other inner spacing": ('s = "a  b"\n', 's = "a b"', "c", "not found"),
    "other case": ("Name\n", "name", "c", "not found"),
    "a missing blank line": ("a\n\nb\n", "a\nb", "c", "not found"),
    "other nesting with tabs": ("\ta\n\t\tb\n\tc\n", "    a\n        b\n        c", "d", "not found"),
    "whitespace alone": ("a\n\nb\n", "\t", "c", "not found"),
    "a shift to negative indentation": ("a\nb\n", "    a\n    b", "    a\nc", "deeper"),
    "an ellipsis in old_string only": ("a\n1\nb\n", "a\n...\nb", "c", "only if the new text has it too"),
    "a re-indented ellipsis": ("a\n1\nb\n", "a\n...\nb", "if x:\n  a\n  ...\n  b", "indented alike"),
    "a changed last part that repeats": ("a\n1\nb\nb\n", "a\n...\nb", "a\n...\nB", "lines 3, 4"),
    "parts in the wrong order": ("b\na\n", "a\n...\nb", "A\n...\nb", "not found"),
    "other nesting around an ellipsis": ("a\n1\n  b\n", "a\n...\nb", "a\n...\nB", "nested differently"),
    "lines added next to a final ellipsis": ("a\n1\n", "a\n...", "a\n...\nb", "no certain place"),
    "a placeholder": ("a\nb\nc\n", "a\nb\nc", "A\n// ... existing code ...", "placeholder"),
    "a commented ellipsis": ("a\nb\nc\nd\ne\n", "a\nb\nc\nd\ne", "a\n// ...\ne", "placeholder"),
    "an ambiguous undecodable byte": ("a\udce9 b\udce8\n", "a\ufffd b\ufffd", "c\ufffd", "not clear which"),
}


@pytest.mark.parametrize("name", EDITS)
def test_replacement_produces_expected_text(name):
    text, old, new, expected = EDITS[name]
    assert replace_text(text, old, new).text == expected


@pytest.mark.parametrize("name", REJECTED_EDITS)
def test_invalid_replacement_is_rejected_with_reason(name):
    text, old, new, message = REJECTED_EDITS[name]
    with pytest.raises(EditError, match=message):
        replace_text(text, old, new)


@pytest.mark.parametrize(
    ("text", "old", "new", "expected", "match_count"),
    [
        ("aaaaa", "aa", "b", "bba", 2),
        ("a\r\nb\r\na\nb\n", "a\nb", "a\nc", "a\r\nc\r\na\nc\n", 2),
        ("  a\n  b\n\ta\n\tb\n", "a\nb", "c", "  c\n\tc\n", 2),
        ("a\udce9 a\udce8\n", "a\ufffd", "b\ufffd", "b\udce9 b\udce8\n", 2),
        ("it\u2019s it\u2019s\n", "it's", "is", "is is\n", 2),
    ],
)
def test_replace_all_reports_match_count(text, old, new, expected, match_count):
    result = replace_text(text, old, new, replace_all=True)
    assert (result.text, result.notes[0]) == (expected, f"Replaced {match_count} places.")


@pytest.mark.parametrize(
    ("old", "difference"),
    [('  "a" \n  b', "trailing whitespace"), ("  \u201ca\u201d\n  b", "quotes"), ('"a"\nb', "indentation")],
)
def test_loose_match_note_names_line_and_difference(old, difference):
    (note,) = replace_text('top\n  "a"\n  b\n', old, "c").notes
    assert "line 2" in note and difference in note


def test_exact_match_has_no_note():
    assert replace_text("a\r\nb\r\n", "a\nb", "c").notes == ()


@pytest.mark.parametrize(
    "old",
    [
        "limit_41 = 7\nlimit_42 = 9\nlimit_43 = 7",
        "limit_42 = 9",
        "limti_42 = 7",
        "43\tlimit_42 = 7",
    ],
)
def test_no_match_error_shows_closest_line(old):
    text = "".join(f"limit_{n} = 7\r\n" for n in range(100))
    with pytest.raises(EditError, match=r"line 43 differs(?s:.*)\n43\tlimit_42 = 7\n"):
        replace_text(text, old, "x")


def test_no_match_error_truncates_long_line_around_difference():
    with pytest.raises(EditError, match=r"needle\(1\)") as error:
        replace_text("x;" * 50_000 + "needle(1)" + ";x" * 50_000, "needle(2)", "y")
    assert len(str(error.value)) < 500


@given(texts, texts, texts, st.booleans())
def test_any_input_changes_text_or_raises_edit_error(text, old, new, replace_all):
    try:
        assert replace_text(text, old, new, replace_all=replace_all).text != text
    except EditError as error:
        assert str(error)


@given(texts, texts, st.sampled_from(["", "new", "one\ntwo", "one\n"]))
def test_replacing_unique_substring_preserves_bytes_of_other_lines(prefix, suffix, new):
    prefix += "x\n"
    suffix = "x\n" + suffix
    assume("\r\r" not in prefix + suffix)
    result = replace_text(f"{prefix}<old\r\npiece>\n{suffix}", "old\npiece", new).text
    assert result.startswith(prefix) and result.endswith(suffix)
    assert to_lf(result) == f"{to_lf(prefix)}<{new}>\n{to_lf(suffix)}"


def test_lines_indented_less_than_exact_match_produce_note():
    (note,) = replace_text("f:\n  a\n", "a", "a\nb").notes
    assert note.startswith("Line 2 is indented")
    assert replace_text("f:\n  a\n", "a", "a\n  b").notes == ()
