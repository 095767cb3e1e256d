"""Generated diffs as their three readers present them: line counts, terminal rows and ACP diff blocks."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ls.acp.dialogs import build_proposal_content
from agent_ls.acp.tool_calls import ToolCallReporter
from agent_ls.config import Settings
from agent_ls.diffs import TRUNCATION_NOTE, count_changed_lines, parse_diff, truncate_diff
from agent_ls.engine.tool_events import build_finished_event
from agent_ls.errors import AgentError
from agent_ls.messages import ToolResult
from agent_ls.terminal.diffs import draw_diff
from agent_ls.terminal.style import TerminalStyle
from agent_ls.workspace.changes.review import format_change_diff
from agent_ls.workspace.disk import FileContent
from agent_ls.workspace.files import Change, WorkspaceFiles

NO_NEWLINE = "\\ No newline at end of file"
NUMBERED_LINES = "".join(f"{number}\n" for number in range(1, 21))
HEADER_LIKE_LINES = ["-- a/x", "++ b/x", "@@ -1 +1 @@", "diff --git a/x b/x", "Binary file x changed", TRUNCATION_NOTE]


def build_diff(name, old_text, new_text, new_mode=0o100644):
    before = None if old_text is None else FileContent(old_text.encode(), 0o100644)
    after = None if new_text is None else FileContent(new_text.encode(), new_mode)
    return format_change_diff(name, Change(Path(name), before, after))


def render_rows(diff):
    return [line.plain.strip() for line in draw_diff(diff, TerminalStyle(Settings()), 100, None)]


@pytest.mark.parametrize(
    ("old_text", "new_text", "kind", "counts", "expected_rows"),
    [
        pytest.param("a\nb\n", "a\nc\n", "modified", (1, 1), ["1   a", "2 - b", "2 + c"], id="modified"),
        pytest.param(None, "a\n", "added", (1, 0), ["1 + a"], id="added"),
        pytest.param("a\n", None, "deleted", (0, 1), ["deleted file mode 100644", "1 - a"], id="deleted"),
        pytest.param(None, "", "added", (0, 0), [], id="added empty"),
        pytest.param("", None, "deleted", (0, 0), ["deleted file mode 100644"], id="deleted empty"),
        pytest.param("", "a\n", "modified", (1, 0), ["1 + a"], id="was empty"),
        pytest.param("a\n", "", "modified", (0, 1), ["1 - a"], id="becomes empty"),
        pytest.param("\r\nb\r\n", "\r\nc\r\n", "modified", (1, 1), ["1", "2 - b", "2 + c"], id="CRLF"),
        pytest.param("a\f-b\n", "a\r+b\n", "modified", (1, 1), ["1 - a\ufffd-b", "1 + a\ufffd+b"], id="FF and CR"),
        pytest.param("a", "b", "modified", (1, 1), ["1 - a", NO_NEWLINE, "1 + b", NO_NEWLINE], id="no final newline"),
        pytest.param("a", "a\n", "modified", (1, 1), ["1 - a", NO_NEWLINE, "1 + a"], id="final newline added"),
        *[
            pytest.param(f"{line}\n", f"{line}!\n", "modified", (1, 1), [f"1 - {line}", f"1 + {line}!"], id=line)
            for line in HEADER_LIKE_LINES
        ],
    ],
)
def test_text_change(old_text, new_text, kind, counts, expected_rows):
    diff = build_diff("f.txt", old_text, new_text)
    [file] = parse_diff(diff)
    assert (file.path, file.kind, file.apply_hunks(old_text or "")) == ("f.txt", kind, new_text or "")
    assert count_changed_lines(diff) == counts
    assert render_rows(diff) == expected_rows


def test_hunks_are_separated_by_an_ellipsis():
    diff = build_diff("f", NUMBERED_LINES, "0\n" + NUMBERED_LINES.removesuffix("20\n"))
    assert render_rows(diff) == ["1 + 0", "2   1", "3   2", "4   3", "…", "18   17", "19   18", "20   19", "20 - 20"]


def test_binary_and_mode_changes_between_text_files_keep_their_position():
    diff = "".join(
        [
            build_diff("a.png", None, "\0"),
            build_diff("b.txt", "1\n", "2\n"),
            build_diff("c has", "\0", "\0\0"),
            build_diff("d.sh", "x\n", "x\n", new_mode=0o100755),
            build_diff("e.txt", None, "3\n"),
            build_diff("f.png", "\0", None),
        ]
    )
    assert [file.kind for file in parse_diff(diff)] == ["non_text", "modified", *["non_text"] * 2, "added", "non_text"]
    assert count_changed_lines(diff) == (2, 1)
    assert render_rows(diff) == [
        "Binary file a.png added",
        *["b.txt", "1 - 1", "1 + 2"],
        "Binary file c has changed",
        *["d.sh", "old mode 100644", "new mode 100755"],
        *["e.txt", "1 + 3"],
        "Binary file f.png deleted",
    ]


def test_each_of_several_files_is_named_above_its_rows():
    diff = build_diff("a", "1\n", "2\n") + build_diff("b", "3\n", None) + build_diff("empty", None, "")
    assert render_rows(diff) == ["a", "1 - 1", "1 + 2", "b", "deleted file mode 100644", "1 - 3", "empty"]


@pytest.mark.parametrize(
    ("name", "expected_heading"),
    [
        ("two words.txt", "two words.txt"),
        ("plan b/x.py", "plan b/x.py"),
        ("日本/é.txt", "日本/é.txt"),
        ("/outside/x", "/outside/x"),
        ('say "hi"', '"say \\"hi\\""'),
        ("tab\tand\nnewline", '"tab\\011and\\012newline"'),
        ("caf\udce9", '"caf\\351"'),
    ],
)
def test_unusual_file_name(name, expected_heading):
    for old_text, new_text in [("1\n", "2\n"), (None, "1\n"), ("1\n", None), (None, ""), ("", None)]:
        assert [file.path for file in parse_diff(build_diff(name, old_text, new_text))] == [name]
    assert render_rows(build_diff(name, "1\n", "2\n") + build_diff("z", None, "1\n"))[0] == expected_heading


def test_binary_file_name_that_contains_a_malformed_diff_is_shown_as_text():
    diff = build_diff("x\ndiff --git a/y b/y\n--- a/y\n+++ b/y\n@@ -1,5 +1,5 @@\nz", None, "\0")
    assert {file.kind for file in parse_diff(diff)} == {"non_text"}
    assert render_rows(diff) == diff.splitlines()


def test_diff_truncated_at_any_line_shows_the_lines_that_remain():
    diff = build_diff("a", NUMBERED_LINES, f"0\n{NUMBERED_LINES}end") + build_diff("b", "1", None)
    full_rows = [row for row in render_rows(diff) if row not in ("a", "b")]
    for max_characters in range(diff.index("\n") + 1, len(diff)):
        *rows, note = [row for row in render_rows(truncate_diff(diff, max_characters)) if row not in ("a", "b")]
        assert (rows, note) == (full_rows[: len(rows)], TRUNCATION_NOTE)
    assert rows == full_rows[:-1]


def test_finished_event_counts_the_whole_diff_and_truncates_it():
    event = build_finished_event(ToolResult("1", "write", "ok", ""), build_diff("f", None, "123456789\n" * 30_000))
    added_count, _ = count_changed_lines(event.diff)
    assert event.summary == "+30000 -0"
    assert added_count == event.diff.count("+123456789\n") == 18_174
    assert render_rows(event.diff)[-2:] == [f"{added_count} + 123456789", TRUNCATION_NOTE]


def test_acp_approval_shows_whole_texts_only_if_they_express_every_change(tmp_path):
    (tmp_path / "f").write_bytes(b"caf\xe9\nnew mode 1\n")
    files = WorkspaceFiles(tmp_path, None)
    reporter = ToolCallReporter(print, str)
    edit = build_diff("f", "caf\ufffd\nnew mode 1\n", "caf\ufffd\n")
    assert build_proposal_content(edit + build_diff("empty", None, ""), files, reporter) == [
        {"type": "diff", "path": "f", "oldText": "caf\ufffd\nnew mode 1\n", "newText": "caf\ufffd\n"},
        {"type": "diff", "path": "empty", "oldText": None, "newText": ""},
    ]
    for other in (build_diff("g", None, "\0"), build_diff("g", "x", "x", 0o100755), build_diff("missing", "a", "b")):
        [block] = build_proposal_content(edit + other, files, reporter)
        assert edit + other in block["content"]["text"]


def test_hunks_do_not_apply_to_another_text():
    [file] = parse_diff(build_diff("f", "a\n", "b\n"))
    with pytest.raises(AgentError):
        file.apply_hunks("c\n")


TEXTS = st.lists(st.sampled_from([*HEADER_LIKE_LINES, NO_NEWLINE, NUMBERED_LINES, *"\n\n\n\r\f\u2028 +-"])).map("".join)


@given(TEXTS, TEXTS)
def test_applying_the_hunks_gives_the_new_text(old_text, new_text):
    [file] = parse_diff(build_diff("f", old_text, new_text))
    assert file.apply_hunks(old_text) == new_text


def test_unidiff_is_imported_on_first_use():
    code = "import sys, agent_ls.diffs; assert 'unidiff' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
