"""Measures the time that workflows, reports and commits add to a run. Run: python -m benchmarks.workflows"""

from itertools import count
from statistics import median

from benchmarks.rig import open_rig, print_table
from tests.support.model_server import call_tool, reply_text
from tests.support.trees import create_repository, run_git

RUN_COUNT = 3
FILE_TEXT = "".join(f"line {number}\n" for number in range(200))
REVIEW_REPLIES = reply_text("Reviewed."), call_tool("route", route="approve", message="Good.")
FLAGS_BY_SCENARIO = {
    "A turn with its report and patch": (),
    "With `--check`": ("--check", "sh -c true"),
    "With `--commit`": ("--commit",),
    "`--workflow flow`, three nodes": ("--workflow", "flow"),
}


def measure_scenarios(file_count):
    """Return each scenario's median milliseconds, for a run that changes one line in each of `file_count` files."""
    with open_rig() as rig:
        create_repository(rig.project, {f"f{number}.txt": FILE_TEXT for number in range(file_count)})
        run_numbers = count()

        def measure_run_ms(flags):
            rig.server.set_replies(
                call_tool("bash", command=f"sed -i '100s/.*/{next(run_numbers)}/' *.txt"),
                reply_text("Made."),
                *REVIEW_REPLIES,
            )
            milliseconds = rig.measure_command("run", *flags, "go")
            run_git(rig.project, "commit", "-qam", "next", "--allow-empty")
            return milliseconds

        measure_run_ms(())  # Builds the baseline.
        return {
            name: median(measure_run_ms(flags) for _ in range(RUN_COUNT)) for name, flags in FLAGS_BY_SCENARIO.items()
        }


def main():
    print_table(
        {"1 changed file": measure_scenarios(1), "100": measure_scenarios(100), "1,000": measure_scenarios(1000)}
    )


if __name__ == "__main__":
    main()
