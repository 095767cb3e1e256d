"""Fixtures for the tests of action.yml and the CI examples."""

import pytest

from tests.e2e.ci.runner import GitHubRunner
from tests.support.trees import create_repository, write_files


@pytest.fixture
def runner(project, cli, private_state, tmp_path):
    """A runner whose checkout fails `make test` until app.py contains 2. Each model reply costs $0.001."""
    create_repository(project, {"app.py": "x = 1\n", "Makefile": "test:\n\tgrep -q 2 app.py\n"})
    write_files(
        private_state, {"config/agent-ls/config.toml": "providers.custom.models.m = { input = 0, output = 100 }"}
    )
    temp_directory = tmp_path / "runner"
    temp_directory.mkdir()
    return GitHubRunner(project, temp_directory)


@pytest.fixture
def install_stub(tmp_path, monkeypatch):
    """A function that puts a shell script on PATH, and returns its directory.

    The scripts replace programs that would have effects outside the test.
    """
    stub_directory = tmp_path / "bin"
    stub_directory.mkdir()
    monkeypatch.setenv("PATH", str(stub_directory), prepend=":")

    def write_stub(program_name, script):
        (stub_directory / program_name).write_text(f"#!/bin/sh\n{script}\n")
        (stub_directory / program_name).chmod(0o755)
        return stub_directory

    return write_stub
