"""Filtering, truncation, redaction and storage of command output."""

import asyncio
import os
import re
import stat
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ls.events import ToolOutput
from agent_ls.shell.ansi_filter import AnsiFilter
from agent_ls.shell.output import MAX_OUTPUT_FILE_BYTES, get_output_directory
from tests.support.waiting import wait_until_async

KEY = "sk-made-up-0123456789"


def filter_chunks(*chunks):
    ansi_filter = AnsiFilter(lambda text: text.replace(KEY, "[key]"))
    return "".join(map(ansi_filter.feed, chunks)) + ansi_filter.finish()


def parse_output_path(output):
    """Return the path of the output file that the truncation notice in `output` names."""
    return Path(re.search(r"in (\S+\.log)", output)[1])


@pytest.mark.parametrize(
    ("raw_output", "expected"),
    [
        (b"\x1b[1;31mred\x1b[0m\x1b(B\n", "red\n"),
        (b"10%\r50%\r100%\ndone", "100%\ndone"),
        (b"1/2\x1b[2K\x1b[1G2/2\r", "2/2"),
        (b"one\r\n\r\ntwo\r\r\n", "one\n\ntwo\n"),
        (b"\x1b]0;title\x07\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\n", "link\n"),
        (b"N\x08NAME\x07\tx", "NAME\tx"),
        (b"a\0b\0", "a\nb\n"),
        (b"caf\xc3\xa9 \xff", "café \ufffd"),
        (b"sk-made-\x1b[1mup-0123456789", "[key]"),
    ],
)
def test_filtered_output_matches_terminal_display(raw_output, expected):
    assert filter_chunks(raw_output) == expected


@given(st.lists(st.sampled_from(["a", "é", "\n", "\r", "\r\n", "\x1b[32m", "\x1b[1G", "\b", KEY])), st.integers(1, 9))
def test_filtered_output_is_independent_of_chunk_size(fragments, chunk_size):
    data = "".join(fragments).encode()
    assert filter_chunks(
        *(data[start : start + chunk_size] for start in range(0, len(data), chunk_size))
    ) == filter_chunks(data)


@pytest.mark.parametrize(("fragment", "expected"), [(f"{KEY} ", "[key] "), ("\x1b[1;31mab", "ab")])
def test_overlong_line_is_filtered(fragment, expected):
    data = fragment.encode() * 50_000
    assert filter_chunks(*(data[start : start + 9973] for start in range(0, len(data), 9973))) == expected * 50_000


def test_overlong_progress_bar_is_reduced_to_last_update():
    assert filter_chunks(*(f"\r{step} of many".encode() * 100 for step in range(500))) == "499 of many"


async def test_long_output_keeps_head_and_tail_and_is_saved_to_file(shell, write_script):
    result = await shell.run_bash(write_script("seq 100000; exit 3"))
    assert len(result.output.encode()) <= 50_000
    assert result.output.startswith("1\n2\n")
    assert result.output.endswith("\n99999\n100000\nExit code 3.")
    file = parse_output_path(result.output)
    assert file.read_text().split() == [str(number) for number in range(1, 100_001)]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "54321" in (await shell.run_tool("read", path=str(file), offset=54321, limit=1)).output
    assert await shell.check_output(write_script(f"sed -n 54321p {file}")) == "54321"


async def test_small_context_window_gets_shorter_excerpt(open_shell):
    output = await (await open_shell(context_window=8000)).check_output("seq 8000")
    assert len(output) < 20_000
    assert output.endswith("\n8000")
    assert len(parse_output_path(output).read_text().split()) == 8000


async def test_huge_output_is_bounded_in_memory_on_disk_and_in_events(open_shell):
    shell = await open_shell()
    await shell.check_output("true")
    tracemalloc.start()
    try:
        output = await shell.check_output("yes 0123456789 | head -c 100000000; echo end")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10_000_000
    assert output.endswith("end")
    assert f"Only the first {MAX_OUTPUT_FILE_BYTES:,} bytes" in output
    assert parse_output_path(output).stat().st_size == MAX_OUTPUT_FILE_BYTES
    assert max(len(event.delta) for event in shell.events if isinstance(event, ToolOutput)) < 15_000


async def test_key_split_across_writes_is_redacted_in_result_events_and_file(open_shell, monkeypatch, project):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    shell = await open_shell()

    def get_streamed_text():
        return "".join(event.delta for event in shell.events if isinstance(event, ToolOutput))

    # The command pauses after each part of the key, until that write has been streamed.
    command = (
        f"printf 'is {KEY[:12]}'; until [ -e first-read ]; do sleep 0.01; done; "
        f"echo {KEY[12:]}; until [ -e second-read ]; do sleep 0.01; done; seq 20000"
    )
    task = asyncio.create_task(shell.check_output(command))
    await wait_until_async(get_streamed_text)
    (project / "first-read").touch()
    await wait_until_async(lambda: "\n" in get_streamed_text())
    (project / "second-read").touch()
    output = await task
    for text in (output, get_streamed_text(), parse_output_path(output).read_text()):
        assert text.startswith("is [hidden key ")


async def test_expired_output_files_are_deleted(open_shell):
    shell = await open_shell()
    old, recent = [parse_output_path(await shell.check_output("seq 20000")) for _ in range(2)]
    os.utime(old, (0, 0))
    newest = parse_output_path(await shell.check_output("seq 20000"))
    assert set(get_output_directory().iterdir()) == {recent, newest}


async def test_output_is_truncated_when_file_cannot_be_created(open_shell):
    get_output_directory().parent.mkdir(parents=True, exist_ok=True)
    get_output_directory().touch()
    output = await (await open_shell()).check_output("seq 20000")
    assert "could not be saved" in output
    assert output.endswith("\n20000")
