"""A project from PyPI with one line broken, and the scripted replies that repair it."""

import shlex
import subprocess
import sys
import tarfile

import pytest

from tests.support.model_server import call_tool, reply_text
from tests.support.turns import call_bash, call_edit

MODULE_PATH = "src/iniconfig/_parse.py"
CORRECT_LINE = 'COMMENTCHARS = "#;"'
BROKEN_LINE = 'COMMENTCHARS = "#"'
TEST_COMMAND = f"PYTHONPATH=src {shlex.quote(sys.executable)} -B -m pytest -q -p no:cacheprovider testing"


@pytest.fixture(scope="session")
def sdist(tmp_path_factory):
    """Download the source distribution of iniconfig, and return its path."""
    download_directory = tmp_path_factory.mktemp("sdist")
    pip_arguments = [
        "download",
        "-q",
        "--no-deps",
        "--no-binary",
        "iniconfig",
        "-d",
        download_directory,
        "iniconfig==2.3.0",
    ]
    subprocess.run([sys.executable, "-m", "pip", *pip_arguments], check=True)
    return next(download_directory.iterdir())


@pytest.fixture
def broken_project(sdist, project):
    """Extract `sdist` into `project`, break one line so that its tests fail, and return `project`."""
    with tarfile.open(sdist) as archive:
        archive.extractall(project, filter=lambda member, _: member.replace(name=member.name.partition("/")[2] or "."))
    source = (project / MODULE_PATH).read_text()
    assert CORRECT_LINE in source
    (project / MODULE_PATH).write_text(source.replace(CORRECT_LINE, BROKEN_LINE))
    return project


def build_repair_replies():
    inspection_calls = (
        call_tool("grep", pattern="COMMENTCHARS =", glob="*.py"),
        call_tool("read", path=MODULE_PATH, limit=20),
    )
    return [
        call_bash(TEST_COMMAND),
        *inspection_calls,
        call_edit(MODULE_PATH, BROKEN_LINE, CORRECT_LINE),
        call_bash(TEST_COMMAND),
        reply_text("Semicolons start comments again."),
    ]


def assert_repaired(model_server):
    """Assert that each call of `build_repair_replies` had the expected result."""
    failing_test_output, grep_output, read_output, edit_output, passing_test_output = model_server.tool_results
    assert " failed" in failing_test_output
    assert grep_output.startswith(f"{MODULE_PATH}:")
    assert BROKEN_LINE in read_output
    assert edit_output.startswith("Edited")
    assert " passed" in passing_test_output
    assert " failed" not in passing_test_output
