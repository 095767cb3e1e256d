"""The server's buffer copy and text edits, compared with the reference implementation in `client.py`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lsprotocol import types

from agent_ls.lsp.client_quirks import ClientQuirks
from agent_ls.lsp.documents.lines import Lines
from agent_ls.lsp.documents.text_edits import compute_text_edits
from tests.lsp.client import apply_text_edit

pytestmark = pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
fragments = st.sampled_from(["a", "b ", "é", "漢", "😀", "\n", "\n", "\r\n", "\r", "\f", "\u2028", "\x85"])
texts = st.lists(fragments, max_size=25).map("".join)


@given(texts, texts, texts, texts, texts)
def test_text_edits_transform_the_old_text_into_the_new_text(encoding, head, middle, tail, removed, added):
    text = head + removed + middle + added + tail
    new_text = head + added + middle + removed + tail
    for edit in reversed(compute_text_edits(Lines(text, ClientQuirks(encoding)), new_text)):
        text = apply_text_edit(text, edit, encoding)
    assert text == new_text


@given(texts, st.lists(st.tuples(st.integers(0, 40), st.integers(0, 4), texts), max_size=6))
def test_server_copy_matches_the_editor_after_each_change(encoding, text, changes):
    lines = Lines(text, ClientQuirks(encoding))
    for start, length, inserted_text in changes:
        offsets = [min(offset, len(text)) for offset in (start, start + length)]
        edit = types.TextEdit(types.Range(*lines.get_positions(offsets)), inserted_text)
        text = apply_text_edit(text, edit, encoding)
        lines.replace(edit.range, inserted_text)
        assert lines.rows == Lines(text, ClientQuirks(encoding)).rows


def test_text_edit_covers_only_the_changed_characters(encoding):
    [edit] = compute_text_edits(Lines("one\n😀 = 1\nthree\n", ClientQuirks(encoding)), "one\n😀 = 2\nthree\n")
    column = {"utf-8": 7, "utf-16": 5, "utf-32": 4}[encoding]
    assert edit == types.TextEdit(types.Range(types.Position(1, column), types.Position(1, column + 1)), "2")
