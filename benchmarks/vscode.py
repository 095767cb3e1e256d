"""Measures the VS Code panel's frame times with a 500-message session. Run: python -m benchmarks.vscode"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from statistics import median, quantiles

from playwright.sync_api import expect

from tests.e2e.vscode.workbench import build_config, open_workbench
from tests.support.model_server import ModelServer, call_tool, reply_text

TURN_COUNT = 250
"""Each turn has a request and an answer. Every fifth turn also writes a file."""
LINE_COUNT = 1000
LINES_PER_SECOND = 125
"""About twenty times as fast as a hosted model."""
REPLIES = {
    "paragraphs": lambda n: f"Item **{n}** calls `compute(items[{n}])`, and then returns.\n",
    "one list": lambda n: f"- Item **{n}** calls `compute(items[{n}])`, and then returns.",
    "one code block": lambda n: f"total_{n} = compute(items[{n}], 'text')  # note" if n else "```python",
}
CODE = "".join(f"def step_{n}(items):\n    return sum(items) + {n}\n" for n in range(6))
ANSWER = f"It **works** now:\n\n- `total` skips blanks\n- the tests pass\n\n```python\n{CODE}```\n\nThat is answer "
CREATE_SESSION_SCRIPT = f"""
import asyncio
from agent_ls import Agent

async def main():
    async with Agent(".") as agent:
        for turn in range({TURN_COUNT}):
            await agent.run(f"Request {{turn}}")

asyncio.run(main())
"""
RECORD_FRAMES_SCRIPT = """(transcript, [pixels, endText]) => new Promise((resolve) => {
    const times = [];
    requestAnimationFrame(function onFrame(now) {
        times.push(now);
        transcript.scrollTop += pixels;
        const isDone = endText
            ? transcript.querySelector(".turn:last-of-type").textContent.endsWith(endText)
            : times.length > 300;
        if (isDone) resolve(times.slice(1).map((time, index) => time - times[index]));
        else requestAnimationFrame(onFrame);
    });
})"""


class PacedModelHandler(BaseHTTPRequestHandler):
    """A model endpoint that streams one word per delta. The prompt selects the entry of `REPLIES`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        build_line = next(build for name, build in REPLIES.items() if name in request["messages"][-1]["content"])
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for text in [*(f"{build_line(n)}\n" for n in range(LINE_COUNT)), "END"]:
            time.sleep(1 / LINES_PER_SECOND)
            self.write_chunks(*({"delta": {"content": word}} for word in re.findall(r"\S+\s*", text)))
        self.server.last_word_at = time.perf_counter()
        self.write_chunks({"delta": {}, "finish_reason": "stop"})

    def write_chunks(self, *choices):
        self.wfile.write("".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices).encode())


def create_session(workbench, project, model):
    """Store a session of `TURN_COUNT` turns in `project`."""
    steps = []
    for turn in range(TURN_COUNT):
        if turn % 5 == 0:
            steps.append(call_tool("write", path=f"part_{turn}.py", content=CODE))
        steps.append(reply_text(f"{ANSWER}{turn}."))
    model.set_replies(*steps)
    subprocess.run([sys.executable, "-c", CREATE_SESSION_SCRIPT], cwd=project, env=workbench.environment, check=True)


def format_row(name, frame_times_ms=None, seconds=None):
    """Return a Markdown table row: the median and 95th percentile of `frame_times_ms`, and the latency `seconds`."""
    cells = (
        [f"{median(frame_times_ms):.0f} ms", f"{quantiles(frame_times_ms, n=20)[-1]:.0f} ms"]
        if frame_times_ms
        else ["", ""]
    )
    return f"| {name} | {' | '.join(cells)} | {'' if seconds is None else f'{seconds * 1000:.0f} ms'} |"


def measure_streaming(window, model, name, scenario):
    """Stream the reply `name`, and return its frame times and final latency as a table row."""
    window.send_message(name)
    expect(window.turns.last).to_contain_text(name)
    frame_times_ms = window.chat.locator(".transcript").evaluate(RECORD_FRAMES_SCRIPT, [0, "END"])
    latency_seconds = time.perf_counter() - model.last_word_at
    expect(window.stop_button).to_be_hidden()
    return format_row(f"Stream {LINE_COUNT:,} lines, {name}, {scenario}", frame_times_ms, latency_seconds)


def run_measurements(window, model):
    """Yield a table row for each scenario."""
    model.RequestHandlerClass = PacedModelHandler
    yield measure_streaming(window, model, "paragraphs", "in a new session")

    window.run_command("Agent: Show Sessions")
    window.pick_item("Request 0")
    start_time = time.perf_counter()
    window.chat.locator(".transcript").evaluate(RECORD_FRAMES_SCRIPT, [0, f"answer {TURN_COUNT - 1}."])
    yield format_row(f"Open a session of {2 * TURN_COUNT} messages", seconds=time.perf_counter() - start_time)
    expect(window.turns).to_have_count(TURN_COUNT)
    yield format_row(
        "Scroll it, 200 pixels a frame", window.chat.locator(".transcript").evaluate(RECORD_FRAMES_SCRIPT, [-200, None])
    )
    for name in REPLIES:
        yield measure_streaming(window, model, name, "in that session")


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.closing(ModelServer()) as model,
        open_workbench(Path(directory).resolve()) as workbench,
    ):
        project = workbench.base_directory / "project"
        project.mkdir()
        workbench.reset(build_config(model, "full") + "context_window = 1_000_000\n")
        create_session(workbench, project, model)
        print("| | Median frame | 95th percentile | Until the last word shows |\n|---|--:|--:|--:|")
        with workbench.open_window(project) as window:
            for line in run_measurements(window, model):
                print(line, flush=True)


if __name__ == "__main__":
    main()
