"""Measures the shell tool through the SDK, with a scripted model: `python -m benchmarks.shell`. Linux only."""

import asyncio
import os
import statistics
import time
from pathlib import Path

import psutil

from agent_ls import Agent
from agent_ls.events import Event, ToolFinished, ToolStarted
from agent_ls.shell.sandbox import get_sandbox_error
from benchmarks.rig import open_rig, print_table
from tests.support.model_server import ModelServer, call_tool
from tests.support.waiting import wait_until_async

SLEEP_COMMAND = f"sleep 999.{os.getpid()}"
PROCESS_TREE_SCRIPT = (
    f"{SLEEP_COMMAND} & (setsid {SLEEP_COMMAND} &); bash -c '{SLEEP_COMMAND} & {SLEEP_COMMAND}' & wait"
)


class ShellBenchmark:
    """Times `bash` tool calls in one session."""

    def __init__(self, root: Path, server: ModelServer, posture: str) -> None:
        self._root = root
        self._server = server
        self._call_start_time = 0.0
        self._durations: list[float] = []
        self.agent = Agent(root, model="custom/m", base_url=server.url, posture=posture, on_event=self._handle_event)

    def write_script(self, code: str) -> str:
        """Write `code` to a file in the project, and return the command that runs it."""
        (self._root / "script.sh").write_text(code)
        return "bash script.sh"

    async def measure_calls(self, command: str, count: int = 1) -> list[float]:
        """Run `command` `count` times. Return each call's seconds, including policy, checkpoint and output handling."""
        self._durations = []
        self._server.set_replies(*(call_tool("bash", command=f"{command} # {number}") for number in range(count)))
        await self.agent.run("Go.")
        if len(self._durations) != count:
            raise SystemExit(f"`{command}` failed: {self._server.last_tool_result}")
        return self._durations

    async def measure_cancellation(self, code: str) -> float:
        """Run `code` and cancel it. Return the seconds until the turn ends, when its processes must be dead."""
        self._server.set_replies(call_tool("bash", command=self.write_script(code)))
        turn = asyncio.create_task(self.agent.run("Go."))
        await wait_until_async(lambda: count_sleep_processes() >= PROCESS_TREE_SCRIPT.count(SLEEP_COMMAND))
        start = time.perf_counter()
        self.agent.cancel()
        await turn
        elapsed = time.perf_counter() - start
        if count_sleep_processes():
            raise SystemExit("A process survived the cancellation.")
        return elapsed

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, ToolStarted):
            self._call_start_time = time.perf_counter()
        elif isinstance(event, ToolFinished) and event.status == "ok":
            self._durations.append(time.perf_counter() - self._call_start_time)


def count_sleep_processes() -> int:
    return sum(process.info["cmdline"] == SLEEP_COMMAND.split() for process in psutil.process_iter(["cmdline"]))


def read_memory_megabytes(field: str) -> float:
    """Return the memory size `field` of /proc/self/status, such as VmRSS."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


async def run_measurements(benchmark: ShellBenchmark) -> dict[str, float]:
    """Return the median latencies and the peak memory increases, keyed by their row labels."""
    samples_by_name = {
        "`sleep 999 &`, ms": await benchmark.measure_calls(benchmark.write_script(f"{SLEEP_COMMAND} &"), 5),
        "Cancel, until a process tree is dead, ms": [
            await benchmark.measure_cancellation(PROCESS_TREE_SCRIPT) for _ in range(5)
        ],
        "… if it ignores SIGTERM, ms": [
            await benchmark.measure_cancellation(f"trap '' TERM; {PROCESS_TREE_SCRIPT}") for _ in range(5)
        ],
    }
    figures = {name: statistics.median(samples) * 1000 for name, samples in samples_by_name.items()}
    for name, generator_command in (
        ("lines", "yes 'a line of output, as a build prints it'"),
        ("one line", "yes | tr -d '\\n'"),
    ):
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak resident size.
        initial_megabytes = read_memory_megabytes("VmRSS")
        await benchmark.measure_calls(benchmark.write_script(f"{generator_command} | head -c 1000000000"))
        figures[f"Memory added by 1 GB of output in {name}, MB"] = read_memory_megabytes("VmHWM") - initial_megabytes
    return figures


async def main() -> None:
    if error := get_sandbox_error():
        raise SystemExit(error)
    columns = {}
    for posture in ("full", "auto"):
        with open_rig() as rig:
            os.environ.update(rig.environment)
            benchmark = ShellBenchmark(rig.project, rig.server, posture)
            async with benchmark.agent:
                columns[f"`{posture}`"] = await run_measurements(benchmark)
    print_table(columns, corner_label="")


if __name__ == "__main__":
    asyncio.run(main())
