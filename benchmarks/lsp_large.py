"""Language server latencies on large inputs, and on a tenth of each. Run: python -m benchmarks.lsp_large

Each `measure_*` function yields `(step, seconds)` pairs. Its docstring is the label in the Input column.
"""

import re
import sys
import time
from statistics import median, quantiles

from agent_ls.lsp.documents.store import uri_to_path
from benchmarks.lsp import REQUEST_INTERVAL_SECONDS, stream_timestamps
from benchmarks.lsp_client import BenchmarkClient
from benchmarks.rig import open_rig
from tests.support.model_server import call_tool, reply_text
from tests.support.trees import run_git, write_files
from tests.support.turns import call_bash, call_edit, call_patch


def generate_functions(count):
    return "".join(f"def f{n}(value):\n    return value + {n}  # {'a note ' * 7}\n" for n in range(count))


def measure_turn(client, argument="go"):
    return client.measure_command("Done.", "ask", argument)


def measure_large_buffer(rig, root, scale):
    """A 20 MB buffer"""
    write_files(root, {"big.py": generate_functions(20_000 * scale)})
    path = root / "big.py"
    with BenchmarkClient(rig, root=root) as client:
        measure_turn(client)
        start_time = time.perf_counter()
        client.open_buffer(path)
        client.measure_code_actions(path)
        yield "open it", time.perf_counter() - start_time
        cursor = {"line": 1001, "character": 0}
        yield (
            "ask at the cursor",
            measure_turn(client, {"prompt": "go", "uri": path.as_uri(), "range": {"start": cursor, "end": cursor}}),
        )
        rig.server.set_replies(call_edit("big.py", "value + 500 ", "value - 500 "))
        yield (
            "a turn with an edit, and its review markers",
            measure_turn(client) + client.measure_code_actions(path, 1001),
        )
        assert "Revert hunk" in str(client.last_result)
        latencies = []
        for _ in range(20):
            client.insert_text(path)
            latencies.append(client.measure_code_actions(path))
        yield "a keystroke and a codeAction", median(latencies)
        rig.server.set_replies(call_bash("touch built"))
        yield "a turn that flushes it to disk for a command", measure_turn(client)
        yield "revert the hunk", client.measure_command("Reverted", "revert", {"uri": path.as_uri()})


def measure_many_hunks(rig, root, scale):
    """10,000 hunks in a buffer"""
    write_files(root, {"a.py": generate_functions(1000 * scale)})
    path = root / "a.py"
    with BenchmarkClient(rig, root=root) as client:
        measure_turn(client)
        client.open_buffer(path)
        rig.server.set_replies(
            call_tool(
                "edit", path="a.py", old_string="    return", new_string="    log()\n    return", replace_all=True
            )
        )
        yield "the turn, and its review markers", measure_turn(client) + client.measure_code_actions(path)
        yield "code lenses", client.measure_request("textDocument/codeLens", textDocument={"uri": path.as_uri()})
        assert len(client.last_result) > 1000 * scale
        client.insert_text(path, "\n", character=0)
        yield "a new line and a codeAction", client.measure_code_actions(path)
        yield "undo", client.measure_command("Undid", "undo")


def measure_many_files(rig, root, scale):
    """A patch of 500 open files"""
    names = [f"m{number}.py" for number in range(50 * scale)]
    write_files(root, dict.fromkeys(names, generate_functions(50)))
    with BenchmarkClient(rig, root=root) as client:
        measure_turn(client)
        for name in names:
            client.open_buffer(root / name)
        rig.server.set_replies(
            call_patch(*(f"*** Update File: {name}\n@@\n-def f7(value):\n+def g7(value):" for name in names))
        )
        yield "the turn, and its review markers", measure_turn(client) + client.measure_code_actions(root / names[0])
        rig.server.set_replies(call_bash("touch built"))
        yield "a turn that flushes them to disk for a command", measure_turn(client)
        yield (
            "keep a file",
            client.measure_command("Kept", "keep", {"uri": (root / names[0]).as_uri()})
            + client.measure_code_actions(root / names[0]),
        )
        yield "diff", client.measure_command("showDocument", "diff", 2)
        yield "undo", client.measure_command("Restored", "restore", 2)
        yield "shut down", client.close()


def measure_large_tree(rig, root, scale):
    """A tree of 50,000 files"""
    names = [f"p{number % 200}/m{number}.py" for number in range(5000 * scale)]
    run_git(write_files(root, dict.fromkeys(names, generate_functions(3))), "init", "-q")
    with BenchmarkClient(rig, root=root) as client:
        yield "start, and a first turn", client.startup_seconds + measure_turn(client)
        yield "complete a mention", client.measure_request("agentLs/complete", text="@1")
        yield "its next letter", client.measure_request("agentLs/complete", text="@12")
        assert client.last_result["items"]
        for name in names[::10]:
            client.open_buffer(root / name)
        client.measure_code_actions(root / "none")
        rig.server.set_replies(call_tool("grep", pattern="no such text"))
        yield "a turn with a grep, a tenth of the files open", measure_turn(client)
        yield "shut down", client.close()


def measure_long_chat(rig, root, scale):
    """The chat of a 2 MB conversation"""
    root.mkdir()
    rig.environment["AGENT_LS_CONTEXT_WINDOW"] = "100000000"
    with BenchmarkClient(rig, root=root) as client:
        for turn in range(10 * scale):
            rig.server.set_replies(
                reply_text(
                    "".join(f"Line {line} of answer {turn}, which goes on for a while.\n\n" for line in range(420))
                )
            )
            client.measure_command("in the chat", "ask", "go")
    with stream_timestamps(rig), BenchmarkClient(rig, root=root) as client:
        client.measure_request("agentLs/resume")
        yield "open it", client.measure_command("showDocument", "chat")
        path = uri_to_path(client.last_result["uri"])
        client.open_buffer(path)
        client.measure_command("applyEdit", "ask", "go")
        latencies = []
        start_index = len(client.received_messages)
        for _ in range(300):
            time.sleep(REQUEST_INTERVAL_SECONDS)
            latencies.append(client.measure_code_actions(path))
        frames = (
            (arrival_time, re.findall(r"\d+\.\d+ ", str(params)))
            for arrival_time, _, params in client.received_messages[start_index:]
        )
        yield (
            "a frame's last token to the editor",
            median(arrival_time - float(tokens[-1]) for arrival_time, tokens in frames if tokens),
        )
        yield "codeAction meanwhile, p95", quantiles(latencies, n=20)[-1]


def main(names):
    print("| Input | Step | A tenth, ms | In full, ms | Ratio |\n|---|---|--:|--:|--:|")
    with open_rig() as rig:
        for benchmark in (
            measure_large_buffer,
            measure_many_hunks,
            measure_many_files,
            measure_large_tree,
            measure_long_chat,
        ):
            if not names or benchmark.__name__.removeprefix("measure_") in names:
                small_results, large_results = (
                    dict(benchmark(rig, rig.project.with_name(f"{benchmark.__name__}{scale}"), scale))
                    for scale in (1, 10)
                )
                for step, seconds in large_results.items():
                    small_seconds = small_results[step]
                    cells = f"{small_seconds * 1000:,.1f} | {seconds * 1000:,.1f} | {seconds / small_seconds:.1f}"
                    print(f"| {benchmark.__doc__} | {step} | {cells} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
