"""Times whole edit steps on large files, including the checkpoint and the fsync. Run: python -m benchmarks.edits"""

from statistics import median

from benchmarks.rig import open_rig, print_table
from tests.support.turns import call_edit, call_patch

STEP_COUNT = 9
FILE_SIZES = {
    "25,000 lines (1.2 MB)": (25_000, "\n"),
    "100,000 (4.9 MB)": (100_000, "\n"),
    "100,000, CRLF": (100_000, "\r\n"),
    "300,000 (15 MB)": (300_000, "\n"),
}


def format_line(index):
    return f"    total_{index} = compute(items[{index}], rate={index % 97})"


STEP_BUILDERS = {
    "`edit`": lambda index: call_edit("big.py", format_line(index), f"{format_line(index)} + 1"),
    "`edit`, matched loosely": lambda index: call_edit(
        "big.py", f"{format_line(index).strip()}\n{format_line(index + 1).strip()}", f"x_{index} = 0"
    ),
    "`apply_patch`": lambda index: call_patch(
        "*** Update File: big.py", "@@", f" {format_line(index - 1)}", f"-{format_line(index)}", f"+    x_{index} = 0"
    ),
    "A failed match, with its hint": lambda index: call_edit(
        "big.py", f"{format_line(index)}\n{format_line(index + 1).replace('rate', 'tax')}", "x"
    ),
}


def measure_edits(line_count, ending):
    """Yield `(row name, median milliseconds)` for each kind of edit, on a file of `line_count` lines with `ending`."""
    content = "".join(format_line(index) + ending for index in range(line_count)).encode()
    first_change_ms = []
    for name, build_step in STEP_BUILDERS.items():
        with open_rig() as rig:
            (rig.project / "big.py").write_bytes(content)
            durations_ms = rig.measure_turn(
                [build_step(line_count * (index + 1) // (STEP_COUNT + 1)) for index in range(STEP_COUNT)]
            )
            has_changed = (rig.project / "big.py").read_bytes() != content
            assert has_changed != ("failed" in name), rig.server.last_tool_result
        if has_changed:
            first_change_ms.append(durations_ms[0])
        yield name, median(durations_ms)
    yield "A run's first change, which stores the whole file", median(first_change_ms)


if __name__ == "__main__":
    print_table({name: dict(measure_edits(*size)) for name, size in FILE_SIZES.items()})
