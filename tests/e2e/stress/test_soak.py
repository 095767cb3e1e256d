"""One language server runs many consecutive turns: 1,000 at full size."""

import asyncio
from dataclasses import replace

import pytest

from tests.e2e.stress.processes import get_resource_usage
from tests.e2e.stress.sizes import create_rng, select_by_size
from tests.support.model_server import call_tool, reply_text
from tests.support.trees import write_files
from tests.support.turns import assert_calls_answered, call_bash, call_edit
from tests.support.waiting import wait_until_async

TURN_COUNT = select_by_size(quick=60, full=1000)
WARMUP_TURN_COUNT = select_by_size(quick=30, full=200)
FILLER_TEXT = "".join(f"line {index} of a file that is long enough to be noticed\n" for index in range(600))


class SimulatedUser:
    """Runs turns and tracks the expected text of two files: `open.txt`, which has a buffer, and `closed.txt`."""

    def __init__(self, editor, model_server):
        self.editor = editor
        self.model_server = model_server
        self.edit_count = 0
        self.typing_count = 0
        self.replies = iter(())
        write_files(editor.root, dict.fromkeys(("open.txt", "closed.txt"), self.build_expected_text(typing_count=0)))
        editor.open_buffer("open.txt")
        model_server.respond = self.select_reply

    def select_reply(self, request):
        """Return the next scripted reply, or a summary if `request` has no tools, as in a compaction."""
        return next(self.replies, reply_text("Done.")) if request.get("tools") else reply_text("Note.")

    def build_expected_text(self, typing_count):
        return f"edits {self.edit_count};\ntyped {typing_count};\n{FILLER_TEXT}"

    def assert_expected_texts(self):
        assert self.editor.get_text("open.txt") == self.build_expected_text(self.typing_count)
        assert (self.editor.root / "closed.txt").read_text() == self.build_expected_text(typing_count=0)

    async def run_turn(self, *replies):
        self.replies = iter(replies)
        await self.editor.run_turn(f"Request {self.edit_count}")

    async def edit_with_tool(self):
        old_line = f"edits {self.edit_count};"
        new_line = f"edits {self.edit_count + 1};"
        await self.run_turn(call_edit("open.txt", old_line, new_line) + call_edit("closed.txt", old_line, new_line))
        self.edit_count += 1

    async def edit_with_command(self):
        old_line = f"edits {self.edit_count};"
        new_line = f"edits {self.edit_count + 1};"
        await self.run_turn(call_bash(f"sed -i 's/{old_line}/{new_line}/' closed.txt; cat open.txt"))
        self.editor.replace_text("open.txt", old_line, new_line)
        self.edit_count += 1

    async def undo_edit_after_typing(self):
        await self.edit_with_tool()
        self.editor.replace_text("open.txt", f"typed {self.typing_count};", f"typed {self.typing_count + 1};")
        self.typing_count += 1
        await self.editor.execute_and_get_message("undo")
        self.edit_count -= 1

    async def run_read_only_tools(self):
        await self.run_turn(
            call_tool("read", path="open.txt") + call_tool("grep", pattern="typed") + call_tool("glob", pattern="*.txt")
        )

    async def cancel_turn(self):
        request_count = len(self.model_server.bodies)
        self.replies = iter([replace(reply_text("Thinking"), hang=True)])
        progress_token = await self.editor.start_turn()
        await wait_until_async(lambda: any(b'"tools"' in body for body in self.model_server.bodies[request_count:]))
        await self.editor.execute_command("cancel")
        await self.editor.wait_for_turn_end(progress_token)

    async def save_and_reopen_file(self):
        await self.run_turn(reply_text("A long answer. " * 500))
        self.editor.save_buffer("open.txt")
        self.editor.close_buffer("open.txt")
        self.editor.open_buffer("open.txt")


USER_ACTIONS = [
    SimulatedUser.edit_with_tool,
    SimulatedUser.edit_with_command,
    SimulatedUser.undo_edit_after_typing,
    SimulatedUser.run_read_only_tools,
    SimulatedUser.cancel_turn,
    SimulatedUser.save_and_reopen_file,
]


@pytest.mark.parametrize("extensions", select_by_size(quick=[()], full=[(), ("events", "review", "save")]), ids=len)
async def test_many_turns_lose_no_text_and_leak_no_resources(
    extensions, start_editor, cli, model_server, record_property
):
    editor = await start_editor(settings={"context_window": 64_000}, extensions=extensions)
    user = SimulatedUser(editor, model_server)
    rng = create_rng()
    samples = []
    while len(samples) < TURN_COUNT:
        for action in rng.sample(USER_ACTIONS, len(USER_ACTIONS)):
            model_server.bodies.clear()
            await action(user)
            user.assert_expected_texts()
            assert_calls_answered(model_server.requests[-1])
            samples.append(get_resource_usage(editor.process.pid))
    # pytest-xdist cannot serialize a named tuple.
    record_property("Memory in KiB and open file count", [tuple(sample) for sample in samples[:: TURN_COUNT // 20]])
    early_samples = samples[WARMUP_TURN_COUNT // 2 : WARMUP_TURN_COUNT]
    late_samples = samples[-WARMUP_TURN_COUNT // 2 :]
    max_early_memory_kib = max(sample.anonymous_memory_kib for sample in early_samples)
    max_early_file_count = max(sample.open_file_count for sample in early_samples)
    assert min(sample.anonymous_memory_kib for sample in late_samples) < 1.1 * max_early_memory_kib
    assert min(sample.open_file_count for sample in late_samples) <= max_early_file_count

    await editor.close()
    resume_process = await asyncio.to_thread(cli, "run", "--continue", "go on")
    assert resume_process.returncode == 0, resume_process.stderr
    assert b"Request " in model_server.bodies[-1]
