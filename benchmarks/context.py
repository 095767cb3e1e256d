"""Measures the latency of project context and subagents. Run: python -m benchmarks.context [FILE_COUNT...]"""

import asyncio
import os
import sys
import time
from statistics import median

from agent_ls import Agent
from benchmarks.rig import open_rig, print_table
from tests.support.model_server import ScriptedReply, call_tool
from tests.support.trees import create_repository, write_files
from tests.support.turns import script_agents

RUN_COUNT = 9
SKILL_COUNT = 30
NOTE_COUNT = 30
MODEL_LATENCY_SECONDS = 1


def measure_first_request(rig):
    """Return the median time in milliseconds from process start to the first model request."""
    durations_ms = []
    for _ in range(RUN_COUNT):
        rig.measure_turn([])
        durations_ms.append(rig.first_request_ms)
    return median(durations_ms)


async def measure_keystrokes(root, mention):
    """Return the completion latency in milliseconds after each character of `mention`."""
    async with Agent(root) as agent:
        await agent.complete_input("/")
        durations_ms = []
        for end in range(1, len(mention) + 1):
            start_time = time.perf_counter()
            assert (await agent.complete_input(mention[:end])).items
            durations_ms.append((time.perf_counter() - start_time) * 1000)
    return durations_ms


def measure_subagents(rig):
    """Return the milliseconds that three concurrent subagents take if each reply has `MODEL_LATENCY_SECONDS`."""
    reply = ScriptedReply("Found it.", before=lambda: time.sleep(MODEL_LATENCY_SECONDS))
    replies_by_prompt = {prompt: [reply] for prompt in ("one", "two", "three")}
    first, second, third = (call_tool("task", agent="explore", prompt=prompt) for prompt in replies_by_prompt)
    script_agents(rig.server, go=[first + second + third], **replies_by_prompt)
    rig.server.request_times = []
    rig.measure_command("run", "go")
    assert rig.server.tool_results == ["Found it."] * 3
    return (rig.server.request_times[-1] - rig.server.request_times[0]) * 1000


def measure_project(file_count):
    """Yield the label and the milliseconds of each measurement, in a project of `file_count` files."""
    with open_rig() as rig:
        os.environ.update({name: value for name, value in rig.environment.items() if name.startswith("XDG_")})
        source = "from m{1} import f{1}\n\ndef f{0}():\n    return f{1}()\n"
        create_repository(
            rig.project, {f"p{n // 2500}/d{n // 100}/m{n}.py": source.format(n, n // 2) for n in range(file_count)}
        )
        yield "Start to first request", measure_first_request(rig)

        skill = "---\nname: s{}\ndescription: {}\n---\n" + "A step.\n" * 500
        context_files = {
            f".agents/skills/s{n}/SKILL.md": skill.format(n, "When to use it. " * 20) for n in range(SKILL_COUNT)
        }
        context_files |= {f".agents/memory/{n}.md": "A fact.\n" for n in range(NOTE_COUNT)}
        write_files(rig.project, context_files | {"AGENTS.md": "A rule.\n" * 200})
        yield f"… with `AGENTS.md`, {SKILL_COUNT} skills and {NOTE_COUNT} notes", measure_first_request(rig)
        yield "Three subagents that each wait a second", measure_subagents(rig)

        for state in ("the first time", "cached"):
            yield f"`ls` with `symbols`, {state}", rig.measure_turn([call_tool("ls", symbols=True)])[0]
        rig.environment["AGENT_LS_REPO_MAP"] = "1000"
        yield "Start to first request with a cached repo map", measure_first_request(rig)

        first_key_ms, *later_keys_ms = asyncio.run(measure_keystrokes(rig.project, "@d0m42py"))
        yield "Completing a mention: the `@`", first_key_ms
        yield "… each later key", median(later_keys_ms)


if __name__ == "__main__":
    file_counts = [int(argument) for argument in sys.argv[1:]] or [1000, 50_000]
    print_table({f"{file_count:,} files": dict(measure_project(file_count)) for file_count in file_counts})
