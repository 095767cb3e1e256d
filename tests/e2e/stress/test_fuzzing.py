"""Fuzzes the parsers of patches, response streams and shell lines with atheris."""

import re
import subprocess
import sys

import pytest

from tests.e2e.stress.sizes import SEED, select_by_size

RUN_COUNTS_BY_TARGET = {
    "patches": select_by_size(quick=2000, full=300_000),
    "streams": select_by_size(quick=500, full=100_000),
    "shell": select_by_size(quick=1100, full=50_000),
}


@pytest.mark.parametrize(("target", "run_count"), RUN_COUNTS_BY_TARGET.items())
def test_fuzzer_finds_no_failing_input(target, run_count, project, pytestconfig):
    pytest.importorskip("atheris", reason="atheris has no wheel for this platform")
    command = [sys.executable, "-m", "tests.e2e.stress.fuzzing", target, project, f"-runs={run_count}", f"-seed={SEED}"]
    process = subprocess.run(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = process.stdout.decode(errors="replace")
    assert process.returncode == 0, f"The failing input is saved in {project}.\n{output[-3000:]}"
    assert int(re.search(r"Done (\d+) runs", output)[1]) >= run_count


def test_each_reply_field_may_have_any_json_type():
    from tests.e2e.stress.fuzzing import streams

    for seed_input in streams.SEED_INPUTS:
        for key_match in re.finditer(rb'\w": ', seed_input):
            offset = key_match.end()
            for value in streams.JSON_VALUES:
                streams.check_input(seed_input[:offset] + value.encode() + b', "_": ' + seed_input[offset:])
