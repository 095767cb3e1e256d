"""Three-way merges and their conflicts."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ls.edits.merge import MergeConflictError, merge_texts
from tests.edits.strategies import repetitive_lines, texts


def expand_letters(letters):
    """Return a text with one line for each of `letters`. A space is an empty line."""
    return "".join(letter.strip() + "\n" for letter in letters)


# name: base, target, current, expected result; each letter is a line
MERGES = {
    "edits on both neighbours": ("aBc", "abc", "1B2", "1b2"),
    "insertions on both sides": ("aBc", "abc", "a1B2c", "a1b2c"),
    "neighbours removed": ("aBc", "abc", "B", "b"),
    "removal between edits": ("aXc", "ac", "1X2", "12"),
    "restoring between edits": ("ac", "abc", "12", "1b2"),
    "restoring where the user inserted": ("ac", "abc", "a1c", "ab1c"),
    "already undone": ("aBcD", "abcd", "abcD1", "abcd1"),
    "already undone beside an edit": ("aBc", "abc", "ab1", "ab1"),
    "already typed again, and more": ("ac", "abc", "ab1c", "ab1c"),
    "one duplicate already removed": ("axxb", "axb", "1axb2", "1axb2"),
    "one duplicate already restored": ("axb", "axxb", "1axxb2", "1axxb2"),
    "the user adds a duplicate": ("axxb", "axb", "axxxb", "axxb"),
    "a block is removed and the user's next one is kept": ("a F b", "a b", "a F G b", "a G b"),
    "a block is restored after the user's line": ("a b", "a F b", "a1 b", "a1 F b"),
    "a comment between blocks": ("a} F}b", "a}b", "a}1 F}b", "a}1b"),
    "a created file keeps what the user added": ("AB", "", "AB1", "1"),
}

# name: base, target, current, conflicting line ranges
CONFLICTS = {
    "the same line": ("aBc", "abc", "0a1c", [(3, 3)]),
    "the line removed": ("aBc", "abc", "ac", [(2, 2)]),
    "insertion inside a block": ("aXYc", "ac", "aX12Yc", [(3, 4)]),
    "two expected_ranges": ("BxyzD", "bxyzd", "1xyz2", [(1, 1), (5, 5)]),
    "some lines typed again": ("ad", "abcd", "abd", [(2, 2)]),
    "either duplicate may be the removed one": ("xx", "x", "x1", [(2, 2)]),
    "ambiguous position of restored lines": ("ac", "abc", "123", [(1, 3)]),
    "an emptied file": ("B", "b", "", [(1, 1)]),
}


@pytest.mark.parametrize("name", MERGES)
def test_compatible_changes_merge(name):
    base, target, current, expected = map(expand_letters, MERGES[name])
    assert merge_texts(base, target, current) == expected


@pytest.mark.parametrize("name", CONFLICTS)
def test_conflict_reports_line_ranges(name):
    *versions, expected_ranges = CONFLICTS[name]
    with pytest.raises(MergeConflictError) as error:
        merge_texts(*map(expand_letters, versions))
    assert error.value.line_ranges == expected_ranges


@pytest.mark.parametrize(
    ("base", "target", "current", "expected"),
    [
        ("a\nB\n", "a\nb\nc\n", "a\r\nB\r\n", "a\r\nb\r\nc\r\n"),
        ("B\r\n", "b\r\n", "B\nu\n", "b\nu\n"),
        ("a\nB\nc\n", "a\nb\r\nc\n", "u\r\nB\nc\n", "u\r\nb\r\nc\n"),
        ("a\nb\n", "a\r\nb\r\n", "a\nu\nb\n", "a\r\nu\nb\r\n"),
        ("a\nB", "a\nb", "a\nB\n", "a\nb\n"),
        ("a\nB\n", "a\nb\n", "a\nB", "a\nb"),
        ("a\nB", "a\nb", "a\nB\nu", "a\nb\nu"),
        ("a\nb\n", "a\nb", "u\nb\n", "u\nb"),
        ("a\nb", "a\nb\n", "u\nb", "u\nb\n"),
        ("a\nB", "a", "u\nB", "u"),
        ("a\n", "a", "a\nu\n", "a\nu\n"),
        ("A", "", "u\nA", "u\n"),
    ],
)
def test_line_ending_changes_do_not_conflict(base, target, current, expected):
    assert merge_texts(base, target, current) == expected


@given(st.lists(st.tuples(st.sampled_from(["agent", "user", None]), st.integers(0, 2)), max_size=12), st.booleans())
def test_undo_keeps_the_users_edits_on_other_lines(line_edits, use_crlf):
    def build_version(*authors):
        return "".join(
            "".join(f"{author} {index}.{n}\n" for n in range(line_count)) if author in authors else f"line {index}\n"
            for index, (author, line_count) in enumerate(line_edits)
        ).replace("\n", "\r\n" if use_crlf else "\n")

    try:
        merged = merge_texts(build_version("agent"), build_version(), build_version("agent", "user"))
    except MergeConflictError:
        assert ("agent", 0) in line_edits  # The position of deleted lines within the user's edit can be ambiguous.
    else:
        assert merged == build_version("user") or ("agent", 0) in line_edits
        assert sorted(merged.splitlines()) == sorted(build_version("user").splitlines())


@given(repetitive_lines, repetitive_lines, st.lists(st.integers(0, 12), max_size=3))
def test_repeated_lines_are_neither_duplicated_nor_dropped(base, target, insertion_indexes):
    current = list(base)
    for index in insertion_indexes:
        current.insert(index, f"user {index}\n")
    try:
        merged = merge_texts("".join(base), "".join(target), "".join(current)).splitlines(keepends=True)
    except MergeConflictError:
        return
    assert [line for line in merged if not line.startswith("user")] == target
    assert Counter(merged) - Counter(target) == Counter(current) - Counter(base)


@given(texts, texts, texts)
def test_any_texts_merge_or_conflict(base, target, current):
    assert merge_texts(base, target, base) == merge_texts(base, target, target) == target
    try:
        merge_texts(base, target, current)
    except MergeConflictError as conflict:
        assert conflict.line_ranges
        assert all(1 <= first <= last <= current.count("\n") + 1 for first, last in conflict.line_ranges)
