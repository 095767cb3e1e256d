"""Measures large jobs in every frontend, at full size and at one tenth. Run: python -m benchmarks.wide [NAME...]

A NAME selects a job (a key of `JOBS`) or a frontend. Each time is measured on the client, from a request to its
completion, and excludes the time spent in the scripted model.
"""

import asyncio
import json
import os
import sys
import time

from agent_ls import Agent
from benchmarks.frontends import get_available_drivers
from benchmarks.rig import open_rig
from tests.support.model_server import ScriptedReply, call_tool, reply_text
from tests.support.trees import create_repository, generate_modules, write_files
from tests.support.turns import call_bash, call_edit, call_patch

TENTH_SCALE = 1
FULL_SCALE = 10


class PromptTimer:
    """Times prompts that are sent with a driver's `send_prompt`."""

    def __init__(self, rig, send_prompt):
        self._server = rig.server
        self._send_prompt = send_prompt
        self._end_markers = iter("αβγδεζηθ")
        """Each turn ends with a different character, so that the output of an earlier turn cannot match."""

    def measure_turn(self, *replies):
        """Run a turn with the scripted `replies`, and return its seconds as `measure_prompt` does."""
        server = self._server
        end_marker = next(self._end_markers)
        remaining_replies = iter([*replies, reply_text(end_marker)])

        def select_reply(request):
            del server.bodies[:-1], server.headers[:-1]
            return next(remaining_replies) if "tools" in request else reply_text("A summary.")

        server.respond = select_reply
        return self.measure_prompt("go", end_marker)

    def measure_prompt(self, prompt, expected_text):
        """Send `prompt`, and return the seconds until `expected_text` is shown, minus the model server's time."""
        self._server.clear_times()
        start_time = time.perf_counter()
        self._send_prompt(prompt, expected_text)
        elapsed_seconds = time.perf_counter() - start_time
        return elapsed_seconds - (sum(self._server.reply_times) - sum(self._server.request_times))


def prepare_large_tree(rig, scale):
    create_repository(rig.project, generate_modules(5000 * scale))

    def run_job(timer):
        search_seconds = timer.measure_turn(
            call_tool("ls"), call_tool("glob", pattern="m7.py"), call_tool("grep", pattern="def f7[(]")
        )
        assert "p0/d0/m7.py" in rig.server.last_tool_result
        yield "50,000 files: `ls`, `glob` and `grep`", search_seconds
        yield "… the first writing command ever", timer.measure_turn(call_bash("echo 1 > written.txt"))
        yield "… the next one", timer.measure_turn(call_bash("echo 2 > written.txt"))

    return run_job


def prepare_large_file(rig, scale):
    line_count = 38_000 * scale
    text = "".join(f"    total_{index:07} = compute(items[{index:07}], rate=1)\n" for index in range(line_count))
    write_files(rig.project, {"big.py": text})

    def run_job(timer):
        calls = (
            call_tool("read", path="big.py", offset=line_count - 10),
            call_tool("grep", pattern=f"total_{line_count - 5:07}"),
            call_edit("big.py", "[0000007]", "[7]"),
        )
        yield "A 20 MB file: `read`, `grep`, `edit`", timer.measure_turn(*calls)
        assert "items[7]" in (rig.project / "big.py").read_text()
        yield "… undo", timer.measure_prompt("/undo", "Undid")
        assert (rig.project / "big.py").read_text() == text

    return run_job


def prepare_long_turn(rig, scale):
    write_files(rig.project, {"log.txt": "".join(f"{index:06} {'word ' * 14}\n" for index in range(3000))})
    rig.environment |= {"AGENT_LS_CONTEXT_WINDOW": "200000", "AGENT_LS_MAX_STEPS": "5000"}

    def run_job(timer):
        calls = (call_tool("read", path="log.txt", offset=index + 1, limit=500) for index in range(200 * scale))
        yield "2,000 steps of 40 KB, with compaction", timer.measure_turn(*calls)

    return run_job


def prepare_many_sessions(rig, scale):
    async def create_sessions():
        async with Agent(rig.project) as agent:
            for index in range(100 * scale):
                await agent.new_session()
                await agent.run(f"Task {index}")

    os.environ.update(rig.environment)
    asyncio.run(create_sessions())

    def run_job(timer):
        yield "1,000 stored sessions: a turn", timer.measure_turn()

    return run_job


def prepare_large_patch(rig, scale):
    paths = [f"d{index // 20}/m{index}.py" for index in range(50 * scale)]
    text = "".join(f"value_{index} = {index}\n" for index in range(200))
    create_repository(rig.project, dict.fromkeys(paths, text))

    def run_job(timer):
        sections = (f"*** Update File: {path}\n@@\n-value_77 = 77\n+value_77 = None" for path in paths)
        yield "A patch of 500 files", timer.measure_turn(call_patch(*sections))
        assert "None" in (rig.project / paths[-1]).read_text()
        yield "… undo", timer.measure_prompt("/undo", "Undid")
        assert "None" not in (rig.project / paths[-1]).read_text()

    return run_job


def prepare_fragmented_call(rig, scale):
    content = "".join(f"line_{index:07} = 'twenty bytes or so'\n" for index in range(2800 * scale))
    arguments = json.dumps({"path": "new.py", "content": content})
    fragments = [arguments[offset : offset + 10] for offset in range(0, len(arguments), 10)]
    call_deltas = [{"id": "c", "function": {"name": "write"}}]
    call_deltas += [{"function": {"arguments": fragment}} for fragment in fragments]
    choices = [{"delta": {"tool_calls": [{"index": 0} | call_delta]}} for call_delta in call_deltas]
    choices.append({"delta": {}, "finish_reason": "tool_calls"})
    body = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices) + "data: [DONE]\n\n"

    def run_job(timer):
        yield "A 1 MB call in 10-byte fragments", timer.measure_turn(ScriptedReply(body=body.encode()))
        assert (rig.project / "new.py").read_text() == content

    return run_job


JOBS = {
    "tree": prepare_large_tree,
    "file": prepare_large_file,
    "steps": prepare_long_turn,
    "sessions": prepare_many_sessions,
    "files": prepare_large_patch,
    "fragments": prepare_fragmented_call,
}
"""Each function sets up a rig, and returns a generator function that yields row labels with their seconds."""


def measure_job(prepare_job, open_frontend, scale):
    """Run one job in one frontend at `scale`, and return its seconds by row label."""
    with open_rig() as rig:
        rig.environment["AGENT_LS_POSTURE"] = "full"
        run_job = prepare_job(rig, scale)
        with open_frontend(rig) as send_prompt:
            return dict(run_job(PromptTimer(rig, send_prompt)))


def select_by_name(values_by_name, selected_names):
    """Return the items of `values_by_name` whose keys are in `selected_names`, or all items if none is."""
    return {name: value for name, value in values_by_name.items() if name in selected_names} or values_by_name


def main(selected_names):
    drivers = select_by_name(get_available_drivers(), selected_names)
    print(f"| Seconds (a tenth of the job) | {' | '.join(drivers)} |\n|---{'|--:' * len(drivers)}|")
    for prepare_job in select_by_name(JOBS, selected_names).values():
        results = [
            (measure_job(prepare_job, open_frontend, FULL_SCALE), measure_job(prepare_job, open_frontend, TENTH_SCALE))
            for open_frontend in drivers.values()
        ]
        for row_label in results[0][0]:
            cells = (f"{full[row_label]:.2f} ({tenth[row_label]:.2f})" for full, tenth in results)
            print(f"| {row_label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
