"""Undo with read-only and unreadable paths, in a process that is subject to permission checks."""

import os
import subprocess

import pytest

from tests.conftest import AGENT_LS
from tests.support.trees import snapshot_tree, write_files
from tests.support.turns import call_bash, call_edit


@pytest.fixture
def run_unprivileged(cli, project):
    """A function that runs the CLI without root's capabilities to bypass file permissions."""
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    return lambda *arguments: subprocess.run(
        [*prefix, AGENT_LS, *arguments], cwd=project, input="", capture_output=True, text=True, check=False
    )


def test_undo_and_redo_handle_read_only_directories(project, model_server, run_unprivileged):
    write_files(project, {"locked/a": "a\n", "open/b": "b\n"})
    (project / "locked").chmod(0o555)
    before = snapshot_tree(project)
    model_server.set_replies(
        call_bash("chmod u+w locked; rm -r locked; echo new > open/b; mkdir -p x/y; touch x/y/z; chmod -R a-w open x")
    )
    run_unprivileged("run", "--yolo", "go")
    after = snapshot_tree(project)
    assert run_unprivileged("undo").returncode == 0
    assert snapshot_tree(project) == before
    assert run_unprivileged("redo").returncode == 0
    assert snapshot_tree(project) == after != before


def test_undo_reports_unreadable_file(project, model_server, run_unprivileged):
    write_files(project, {"a.txt": "old\n"})
    model_server.set_replies(call_edit("a.txt", "old", "new"))
    run_unprivileged("run", "--yolo", "go")
    (project / "a.txt").chmod(0)
    assert "Nothing was changed: a.txt cannot be read (Permission denied)." in run_unprivileged("undo").stderr
