"""Input that just exceeds a documented limit gives a message that names the limit, and changes no file."""

import os

import pytest

from agent_ls.events import TurnEnded
from agent_ls.lsp.ui.transcript import MarkdownTranscript
from tests.support.model_server import call_tool
from tests.support.trees import write_files
from tests.support.turns import call_bash, call_edit, call_patch, run_scripted_turn


def build_sparse_file_setup(size_bytes, prefix=b""):
    """Return a function that creates the sparse file `a`, which starts with `prefix`, in a directory."""

    def create_file(root):
        with (root / "a").open("wb") as file:
            file.write(prefix)
            file.truncate(size_bytes)

    return create_file


def build_text_setup(text):
    """Return a function that writes `text` to the file `a` in a directory."""
    return lambda root: (root / "a").write_text(text)


def build_tree_setup(file_count):
    """Return a function that creates `file_count` small files in a directory."""
    return lambda root: write_files(root, dict.fromkeys(map(str, range(file_count)), "needle\n"))


def call_replace_all(old_string, new_string):
    return call_tool("edit", path="a", old_string=old_string, new_string=new_string, replace_all=True)


def call_patch_with_hunks(*hunks):
    return call_patch("*** Update File: a", *(line for hunk in hunks for line in hunk))


def get_sizes_and_mtimes(root):
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in root.iterdir()}


READ_CALL = call_tool("read", path="a")
# Each case is a setup function, a tool call, and text that the tool result must contain.
TOOL_CASES = {
    "read: file size": (build_sparse_file_setup(50_000_001), READ_CALL, "50,000,001 bytes; the limit is 50 MB"),
    "read: image size": (
        build_sparse_file_setup(3_750_001, prefix=b"\x89PNG\r\n"),
        READ_CALL,
        "the limit for an image is 3.75 MB",
    ),
    "read: line count": (build_text_setup("x\n" * 2001), READ_CALL, "Lines 1-2000 of 2001. Continue with offset=2001"),
    "read: result size": (build_text_setup(f"{'x' * 99}\n" * 500), READ_CALL, "of 500. Continue with offset="),
    "ls: entry count": (build_tree_setup(501), call_tool("ls"), "500 of 501 names"),
    "glob: path count": (build_tree_setup(201), call_tool("glob", pattern="*"), "200 of 201 files"),
    "grep: match count": (build_tree_setup(101), call_tool("grep", pattern="needle"), "The first 100 matches"),
    "edit: file size": (build_sparse_file_setup(20_000_001), call_edit("a", "x", "y"), "the limit is 20 MB"),
    "patch: deleted file size": (
        build_sparse_file_setup(20_000_001),
        call_patch("*** Delete File: a"),
        "the limit is 20 MB",
    ),
    "edit: new file size": (
        build_text_setup("x\n" * 1000),
        call_replace_all("x", "y" * 20_000),
        "larger than the limit of 20 MB",
    ),
    "edit: new file larger than memory": (
        build_text_setup("x" * 10**6),
        call_replace_all("x", "y" * 10**5),
        "larger than the limit",
    ),
    "edit: fuzzy match count": (
        build_text_setup(" x\n y\n" * 2001),
        call_edit("a", "x\ny", "z"),
        "Copy the lines exactly",
    ),
    "edit: fuzzy match length": (
        build_text_setup(" x\n" * 1100),
        call_edit("a", "x\n" * 1000, "z"),
        "Copy the lines exactly",
    ),
    "patch: anchor occurrence count": (
        build_text_setup("f:\n x\n" * 2001),
        call_patch_with_hunks(["@@ f:", "- x", "+ y"]),
        "name a line that occurs once",
    ),
    "patch: partial anchor count": (
        build_text_setup("".join(f"def f{index}():\n x\n" for index in range(201))),
        call_patch_with_hunks(*([f"@@ f{index}", "- x", "+ y"] for index in range(201))),
        "Over 200 `@@` lines",
    ),
    "patch: dependent hunk count": (
        build_text_setup("v0\n"),
        call_patch_with_hunks(*(["@@", f"-v{index}", f"+v{index + 1}"] for index in range(12))),
        "Too many hunks change what earlier ones wrote",
    ),
    "bash: saved output size": (
        build_tree_setup(0),
        call_bash("head -c 32000001 /dev/zero | tr '\\0' x"),
        "Only the first 32,000,000 bytes",
    ),
}
PLAN_MODE_CASES = {
    "bash: command length": (build_tree_setup(0), call_bash(f"echo {'x' * 20_000}"), "too complex to analyze"),
    "bash: command count": (build_tree_setup(0), call_bash("for i in {1..3001}; do :; done"), "too complex to analyze"),
    "bash: glob match count": (build_tree_setup(5001), call_bash("cat *"), "known only when it runs"),
}
LIMIT_CASES = TOOL_CASES | PLAN_MODE_CASES


@pytest.mark.parametrize("case_name", LIMIT_CASES)
async def test_tool_call_that_exceeds_a_limit_reports_it(case_name, project, agent_for, model_server):
    set_up_files, call, expected_text = LIMIT_CASES[case_name]
    set_up_files(project)
    original_metadata = get_sizes_and_mtimes(project)
    agent = await agent_for(model="custom/gpt-5", posture="plan" if case_name in PLAN_MODE_CASES else "full")
    await run_scripted_turn(agent, model_server, call)
    assert expected_text in model_server.last_tool_result
    assert len(model_server.last_tool_result.encode()) <= 50_000
    assert get_sizes_and_mtimes(project) == original_metadata


@pytest.mark.parametrize(("sizes", "expected_limit"), [([40_001], "40,000"), ([33_000, 33_001, 33_002], "32,000")])
async def test_long_instructions_are_truncated_with_a_warning(sizes, expected_limit, project, agent_for):
    files = {f"{size}.md": str(index) * size for index, size in enumerate(sizes)}
    write_files(project, files)
    agent = await agent_for(instructions=list(files))
    warnings = [event.text async for event in agent.stream("go") if event.type == "notice"]
    warning_prefixes = [warning.partition(" of the")[0] for warning in warnings]
    assert warning_prefixes == [f"Only the first {expected_limit}"] * len(sizes)


async def test_long_memory_index_omits_the_oldest_notes(project, agent_for, model_server):
    for number in range(100):
        write_files(project, {f".agents/memory/{number}.md": f"Note {number}: {'x' * 200}"})
        os.utime(project / f".agents/memory/{number}.md", (number, number))
    await run_scripted_turn(await agent_for(), model_server)
    prompt = model_server.requests[0]["messages"][0]["content"]
    assert "Note 0:" not in prompt
    assert "Note 99:" in prompt
    assert prompt.count("x" * 200) <= 60


@pytest.mark.parametrize(("turn_count", "prompt_length"), [(101, 1), (21, 10_000)])
def test_chat_document_omits_the_oldest_turns(turn_count, prompt_length):
    transcript = MarkdownTranscript()
    for number in range(1, turn_count + 1):
        transcript.add_prompt(f"Request {number}. {'x' * prompt_length}")
        transcript.handle_event(TurnEnded("done", ""))
    document = str(transcript)
    assert document.startswith("> Earlier turns are not shown")
    assert [f"Request {number}." in document for number in (1, turn_count * 2 // 3, turn_count)] == [False, True, True]


async def test_history_replay_can_be_limited_to_the_last_turns(agent_for):
    agent = await agent_for()
    for prompt in ("one", "two", "undone"):
        await agent.run(prompt)
    await agent.undo()
    await agent.run("three")
    all_events = await agent.replay_history()
    recent_events = await agent.replay_history(2)
    assert recent_events[0].prompt == "two"
    assert recent_events == all_events[-len(recent_events) :]
    assert await agent.replay_history(3) == all_events
