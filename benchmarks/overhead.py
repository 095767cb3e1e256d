"""Measures startup time and the overhead of each kind of step. Run: python -m benchmarks.overhead [TREE...]

A TREE is a number of small files to generate, or the path of a git repository to clone.
"""

import sys
from statistics import median

from benchmarks.rig import open_rig, print_table
from tests.support.model_server import call_tool
from tests.support.trees import create_repository, generate_modules, run_git, write_files
from tests.support.turns import call_bash, call_edit

STARTUP_RUN_COUNT = 9
STEP_COUNT = 15
CALL_BUILDERS = {
    "`read`": lambda index: call_tool("read", path="p0/d0/m1.py"),
    "`edit`": lambda index: call_edit("p0/d0/m1.py", f"return {index + 1}\n", f"return {index + 2}\n"),
    "`ls`": lambda index: call_tool("ls", path="p0"),
    "`glob`": lambda index: call_tool("glob", pattern="m7.py"),
    "`grep`": lambda index: call_tool("grep", pattern="def f7[(]"),
    "Read-only command": lambda index: call_bash(f"echo {index}"),
    "File-changing command": lambda index: call_bash(f"echo {index} > written.txt"),
}
"""For each row label, a function that returns the tool call of the step at `index`."""


def measure_startup(rig):
    """Return the milliseconds from the start of a process to its first model request."""
    rig.measure_turn([])
    return rig.first_request_ms


def measure_tree(tree):
    """Yield each row label with its milliseconds for `tree`, which is a TREE argument."""
    with open_rig() as rig:
        if tree.isdecimal():
            create_repository(rig.project, generate_modules(int(tree)))
        else:
            run_git(".", "clone", "-q", "--shared", tree, rig.project)
            write_files(rig.project, generate_modules(100))
        yield "Start to first request", median(measure_startup(rig) for _ in range(STARTUP_RUN_COUNT))
        [initial_copy_ms] = rig.measure_turn([call_bash("touch first")])
        yield "The first file-changing command ever, which copies the tree", initial_copy_ms
        scan_ms = median(rig.measure_turn([call_bash("touch a")])[0] for _ in range(3))
        yield "The first of a later run, which scans it", scan_ms
        for row_label, build_call in CALL_BUILDERS.items():
            yield row_label, median(rig.measure_turn([build_call(index) for index in range(STEP_COUNT)]))
            assert not any("error" in result.lower() or "not found" in result for result in rig.server.tool_results)
        sandboxed_calls = [call_bash(f"echo {index} > sandboxed.txt") for index in range(STEP_COUNT)]
        yield "The same in the sandbox", median(rig.measure_turn(sandboxed_calls, "auto"))
        yield "`agent-ls undo`, start to exit", rig.measure_command("undo")


if __name__ == "__main__":
    trees = sys.argv[1:] or ["100", "50000"]
    print_table({f"{int(tree):,} files" if tree.isdecimal() else tree: dict(measure_tree(tree)) for tree in trees})
