"""Line diffs, character splices and unified diff output."""

import random
from itertools import pairwise

import pytest
from hypothesis import example, given

from agent_ls.edits.diff import Hunk, Splice, compute_hunks, compute_splices, format_unified_diff
from tests.edits.strategies import repetitive_lines, texts


def apply_diff_hunks(old, new, diff_hunks):
    lines = list(old)
    for hunk in reversed(diff_hunks):
        lines[hunk.old_start : hunk.old_end] = new[hunk.new_start : hunk.new_end]
    return lines


def compute_lcs_length(old, new):
    """Return the length of the longest common subsequence, by dynamic programming."""
    row = [0] * (len(new) + 1)
    for line in old:
        previous_row = row.copy()
        for index, new_line in enumerate(new):
            row[index + 1] = previous_row[index] + 1 if line == new_line else max(previous_row[index + 1], row[index])
    return row[-1]


@given(repetitive_lines, repetitive_lines)
def test_small_diff_is_correct_and_minimal(old, new):
    diff_hunks = compute_hunks(old, new)
    assert apply_diff_hunks(old, new, diff_hunks) == new
    assert len(old) - sum(hunk.old_end - hunk.old_start for hunk in diff_hunks) == compute_lcs_length(old, new)
    assert all(
        left.old_end < right.old_start and left.new_end < right.new_start for left, right in pairwise(diff_hunks)
    )


@pytest.mark.parametrize("distinct_line_count", [2, 50, 3000])
def test_large_diff_is_correct(distinct_line_count):
    rng = random.Random(distinct_line_count)
    old, new = ([str(rng.randrange(distinct_line_count)) for _ in range(size)] for size in (3000, 2500))
    assert apply_diff_hunks(old, new, compute_hunks(old, new)) == new


def test_many_scattered_changes_produce_separate_hunks():
    old = [line for n in range(1000) for line in (f"def f{n}", "pass", "")]
    new = ["return" if line == "pass" else line for line in old]
    assert compute_hunks(old, new) == [Hunk(index, index + 1, index, index + 1) for index in range(1, 3000, 3)]


@given(texts, texts)
@example("a\r\n", "\r\n")
def test_splices_produce_new_text_and_never_split_crlf(old, new):
    text_splices = compute_splices(old, new)
    text = old
    for start, end, inserted_text in reversed(text_splices):
        text = text[:start] + inserted_text + text[end:]
        assert "\r\n" not in (old[start - 1 : start + 1], old[end - 1 : end + 1])
    assert text == new
    assert all(left.end < right.start for left, right in pairwise(text_splices))


def test_splices_are_minimal():
    assert compute_splices("a = 1\r\nb = 2\r\nc\n", "a = 7\r\nb = 8\r\nc\r\n") == [
        Splice(4, 5, "7"),
        Splice(11, 12, "8"),
        Splice(15, 16, "\r\n"),
    ]


def test_unified_diff_has_git_format():
    assert format_unified_diff("f", "f", "a\n", "a\n") == ""
    assert format_unified_diff("f", "f", "a\nb", "a\nc\n") == (
        "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n\\ No newline at end of file\n+c\n"
    )
