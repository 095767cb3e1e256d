"""Comparing an editor's buffer with the file on disk, and overlaying it."""

import re

import pytest
from hypothesis import assume, example, given

from agent_ls.edits.buffer import is_same_text, overlay_buffer
from agent_ls.edits.text import split_without_endings, to_lf
from agent_ls.edits.undecodable import has_undecodable_bytes, mask_undecodable_bytes
from tests.edits.strategies import texts

NON_ASCII_RUN = re.compile("[^\0-\x7f]+")


@pytest.mark.parametrize(
    ("disk_text", "buffer_text"),
    [
        ("a\r\nb", "a\nb\n"),
        ("a\n", "a"),
        ("", "\n"),
        ("a\n", "\ufeffa\n"),
        ("caf\udce9\r\n", "café\n"),
        ("caf\udce9\n", "caf\ufffd\n"),
        ("\udce9\udc80 x\n", "\ufffd x\n"),
        ("\udce9\nü\n", "é\nÃ¼\n"),
    ],
)
def test_endings_bom_and_decoding_are_not_unsaved_changes(disk_text, buffer_text):
    assert is_same_text(disk_text, buffer_text)
    assert overlay_buffer(disk_text, buffer_text) == disk_text


@pytest.mark.parametrize(
    ("disk_text", "buffer_text", "expected"),
    [
        ("a\r\nb\nc\r\n", "a\nb\nnew\nc\n", "a\r\nb\nnew\r\nc\r\n"),
        ("a\n", "a\n\n\n", "a\n\n\n"),
        ("a\r\nb", "A\nb\n", "A\r\nb"),
        ("a\r\nb", "a\nb\nc\n", "a\r\nb\r\nc\r\n"),
        ("caf\udce9\na\n", "café\nb\n", "caf\udce9\nb\n"),
        ("caf\udce9 1\n", "caf\ufffd 2\n", "caf\udce9 2\n"),
        ("caf\udce9\n", "café\nthé\n", "caf\udce9\nth\udce9\n"),
        ("caf\udce9\n", "caféé\n", "caféé\n"),
        ("a\udce9\nb\udce9\nc\udce9\n", "aé\nbè\ncé\n", "a\udce9\nbè\nc\udce9\n"),
        ("\udce9\nü\n", "\ufffd\nö\n", "\udce9\nö\n"),
    ],
)
def test_overlay_keeps_line_endings_and_bytes_of_disk_text(disk_text, buffer_text, expected):
    assert not is_same_text(disk_text, buffer_text)
    assert overlay_buffer(disk_text, buffer_text) == expected


@given(texts, texts)
@example("\n\udce9", "\u2028")
def test_overlay_has_same_lines_as_buffer(disk_text, buffer_text):
    assume("\r\r" not in disk_text + buffer_text)
    assert is_same_text(disk_text, mask_undecodable_bytes(to_lf(disk_text)))
    buffer_text = mask_undecodable_bytes(buffer_text)
    if not is_same_text(disk_text, buffer_text):
        overlay_lines = split_without_endings(overlay_buffer(disk_text, buffer_text))
        for overlay_line, buffer_line in zip(overlay_lines, split_without_endings(buffer_text), strict=True):
            assert_displayed_as(overlay_line, buffer_line, disk_text)


def assert_displayed_as(overlay_line, buffer_line, disk_text):
    """Assert that the lines are equal, except where `buffer_line` may be an editor's decoding of disk bytes."""
    assert NON_ASCII_RUN.split(overlay_line) == NON_ASCII_RUN.split(buffer_line)
    ambiguous_runs = NON_ASCII_RUN.findall(disk_text) if has_undecodable_bytes(disk_text) else []
    run_pairs = zip(NON_ASCII_RUN.findall(overlay_line), NON_ASCII_RUN.findall(buffer_line), strict=True)
    for overlay_run, buffer_run in run_pairs:
        assert mask_undecodable_bytes(overlay_run) == buffer_run or overlay_run in ambiguous_runs
