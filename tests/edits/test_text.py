"""Decoding, encoding and line splitting."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ls.edits.errors import EditError
from agent_ls.edits.text import BinaryFileError, decode_text, detect_line_ending, split_lines
from tests.edits.strategies import texts


@given(st.sampled_from([b"", b"\xef\xbb\xbf", b"\xef\xbb\xbf" * 2, b"\xff\xfe", b"\xfe\xff"]), st.binary())
def test_decoding_and_encoding_round_trip(bom, data):
    try:
        decoded = decode_text(bom + data)
    except BinaryFileError:
        return
    assert decoded.encode(decoded.text) == bom + data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_bom_is_stripped_and_written_back_once(encoding):
    decoded = decode_text("\ufeffa\r\n".encode(encoding))
    assert decoded.text == "a\r\n"
    assert decoded.encode("é\r\n") == decoded.encode("\ufeffé\r\n") == "\ufeffé\r\n".encode(encoding)


@pytest.mark.parametrize("data", [b"a\0b", b"\xff\xfea", "\ufeffa".encode("utf-32-le"), "a".encode("utf-16-le")])
def test_binary_data_is_rejected(data):
    with pytest.raises(BinaryFileError):
        decode_text(data)


def test_lone_surrogate_cannot_be_encoded():
    with pytest.raises(EditError, match=r"U\+D83D"):
        decode_text(b"a").encode("\ud83d")


@given(texts)
def test_only_lf_ends_a_line(text):
    lines = split_lines(text)
    assert "".join(lines) == text
    assert all(line.endswith("\n") for line in lines[:-1])
    assert all(line and "\n" not in line[:-1] for line in lines)


@pytest.mark.parametrize(
    ("text", "ending"),
    [("", "\n"), ("a\rb", "\n"), ("a\nb\r\nc\r\n", "\r\n"), ("a\r\nb\nc\n", "\n"), ("a\r\nb\n", "\r\n")],
)
def test_most_frequent_line_ending_is_detected(text, ending):
    assert detect_line_ending(text) == ending
