import cProfile
import pstats

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_ls.config import Settings
from agent_ls.terminal.markdown import MarkdownStream
from agent_ls.terminal.style import TerminalStyle

REPLY = '''

## Result

A `Vec<T>`, a <b>tag</b>, **bold** and [a link](https://example.com/a).

| Name | Count |
|---|--:|
| 日本 | 3 |
| a \\| b | 12 |
rest | no outer pipes

1. An item that is long enough to be wrapped once
   ```python
   text = """a

   # *b*"""
   ```
   - nested
> quoted

    indented *code*
'''
EXPECTED_OUTPUT = '''\
  Result

  A Vec<T>, a <b>tag</b>, bold and a
  link (https://example.com/a).

  +-------+----------------+
  | Name  |          Count |
  +-------+----------------+
  | 日本  |              3 |
  | a | b |             12 |
  | rest  | no outer pipes |
  +-------+----------------+

  1. An item that is long enough to be
     wrapped once
     ```python
     text = """a

     # *b*"""
     ```
     - nested
  | quoted

      indented *code*'''


def render_chunks(chunks, width=40):
    lines = []
    stream = MarkdownStream(TerminalStyle(Settings(ascii=True)), lambda draw: lines.extend(draw(width)))
    for chunk in chunks:
        stream.feed(chunk)
        stream.draw_preview(width)
    stream.finish()
    return "\n".join(line.plain.rstrip() for line in lines)


@pytest.mark.parametrize("chunk_size", [1, 7, 10_000])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_output_is_independent_of_chunk_boundaries(chunk_size, line_ending):
    reply = REPLY.replace("\n", line_ending)
    assert (
        render_chunks(reply[start : start + chunk_size] for start in range(0, len(reply), chunk_size))
        == EXPECTED_OUTPUT
    )


def test_a_table_that_cannot_fit_becomes_records():
    table = "|Language|Paradigm|Released|\n|-|-|-|\n|Python|several|1991|\n|Prolog|logic|1972|"
    rows = render_chunks([table], width=24).split("\n")
    assert rows[:5] == ["  Language: Python", "  Paradigm: several", "  Released: 1991", "", "  Language: Prolog"]


def test_code_that_looks_like_emphasis_keeps_its_delimiters():
    assert render_chunks(["__init__.py: 2*3*4, a**b**c, *one* **two**"], 60) == "  __init__.py: 2*3*4, a**b**c, one two"


FRAGMENTS = [
    "|",
    "|-|-|",
    "-",
    "\n",
    "\n",
    " ",
    "    ",
    "```",
    "*",
    "> ",
    "# ",
    "1. ",
    "`",
    "\x1b",
    "\t",
    "[a](b)",
    "<",
    "!",
]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.just(" Ω "), max_size=40))
def test_arbitrary_markdown_loses_no_words(fragments):
    text = render_chunks(fragments, width=200)
    assert text.count("Ω") >= fragments.count(" Ω ") and "\x1b" not in text


@pytest.mark.parametrize(
    ("prefix", "chunk"),
    [
        ("", "A line of **prose**.\n"),
        ("", "never a line break "),
        ("1. Item\n   ```python\n", "   x = 1\n"),
        ('```python\n"""\n', "a string that never ends\n"),
        ("| a |\n|---|\n", "| b |\n"),
    ],
)
def test_cost_per_chunk_is_independent_of_reply_length(prefix, chunk):
    stream = MarkdownStream(TerminalStyle(Settings()), lambda draw: draw(80))
    stream.feed(prefix)

    def count_function_calls(chunk_count):
        with cProfile.Profile() as profile:
            for index in range(chunk_count):
                stream.feed(chunk)
                if index % 97 == 0:
                    stream.draw_preview(80)
        return pstats.Stats(profile).total_calls

    stream.feed(chunk * 400)
    early_call_count = count_function_calls(600)
    stream.feed(chunk * 3400)
    assert count_function_calls(600) < 1.5 * early_call_count
