"""`LazyLines` compared with eager splitting."""

from hypothesis import given
from hypothesis import strategies as st

from agent_ls.edits.lazy_lines import LazyLines
from agent_ls.edits.text import split_lines
from tests.edits.strategies import texts


@given(texts, st.integers(1, 40), st.integers(0, 30), st.data())
def test_lazy_lines_equal_split_lines_for_any_block_size(text, repeat_count, block_size, data):
    text *= repeat_count
    lazy = LazyLines(text, block_size)
    lines = split_lines(text)
    start, stop = sorted(data.draw(st.integers(0, len(lines))) for _ in range(2))
    assert (list(lazy), len(lazy), lazy[start:stop], lazy[-1:]) == (lines, len(lines), lines[start:stop], lines[-1:])
    assert lazy.join_lines(start, stop) == "".join(lines[start:stop])
    assert lazy.join_lines(0, len(lines)) == text
