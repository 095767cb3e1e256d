"""Installs the package as a user does, and runs it outside the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.model_server import call_tool, reply_text
from tests.support.trees import create_repository, read_contents
from tests.support.turns import call_bash, call_edit

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.mark.registry
@pytest.mark.timeout(600)
@pytest.mark.parametrize("python_version", ["3.14", "3.15"])
def test_clean_install_edits_verifies_and_undoes_without_warnings(python_version, project, tmp_path, model_server):
    """The environment contains only the wheel's files and the latest versions of the declared dependencies."""
    venv_command = ["uv", "venv", "-q", "--no-python-downloads", "-p", python_version, tmp_path / "venv"]
    if not shutil.which("uv") or subprocess.run(venv_command, cwd=tmp_path, check=False).returncode:
        pytest.skip(f"needs uv and Python {python_version}")
    subprocess.run(["uv", "pip", "install", "-q", "-p", tmp_path / "venv", REPOSITORY_ROOT], check=True)
    environment = {"AGENT_LS_MODEL": "custom/m", "AGENT_LS_BASE_URL": model_server.url, "PYTHONWARNINGS": "default"}
    environment |= {name: value for name, value in os.environ.items() if name.startswith(("XDG_", "PATH"))}

    def run_installed_cli(*arguments):
        options = {
            "cwd": project,
            "env": environment,
            "stdin": subprocess.DEVNULL,
            "capture_output": True,
            "text": True,
        }
        process = subprocess.run([tmp_path / "venv/bin/agent-ls", *arguments], check=False, **options)
        assert process.returncode == 0 and "Warning" not in process.stderr, process.stderr
        return process

    create_repository(project, {"a.py": "def f():\r\n    return 1\r\n" + "# More.\r\n" * 1000})
    original_contents = read_contents(project)
    calls = (
        call_tool("skill", name="debugging"),
        call_tool("ls", symbols=True),
        call_edit("a.py", "1", "2"),
        call_bash("echo hi > b.txt"),
    )
    model_server.set_replies(*calls, reply_text("Fixed."))
    assert "Verified" in run_installed_cli("run", "--yolo", "--check", "grep 'return 2' a.py", "Fix it").stderr
    assert "function f 1-2" in model_server.tool_results[1]
    assert read_contents(project) == {"a.py": original_contents["a.py"].replace(b"1", b"2"), "b.txt": b"hi\n"}
    run_installed_cli("undo")
    assert read_contents(project) == original_contents
    assert "language-server" in run_installed_cli("setup", "helix").stdout


@pytest.mark.model
@pytest.mark.registry
@pytest.mark.timeout(1200)
def test_readme_command_edits_the_example_in_a_fresh_clone(tmp_path, monkeypatch):
    """Run the README's first command as a new user does: with the latest dependencies and an empty model cache."""
    clone = tmp_path / "agent-ls"
    subprocess.run(["git", "clone", "-q", REPOSITORY_ROOT, clone], check=True)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    command = re.search(r"```sh\n(.*)\n```", (clone / "README.md").read_text())[1]
    example = clone / "examples" / "hello.py"
    original_content = example.read_bytes()
    assert b"Helo" in original_content

    def run_in_clone(command_line):
        options = {"cwd": clone, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        process = subprocess.run(["sh", "-c", command_line], check=False, **options)
        assert process.returncode == 0, process.stderr

    run_in_clone(command)
    assert example.read_bytes() == original_content.replace(b"Helo", b"Hello")
    assert list((tmp_path / "huggingface").rglob("*.safetensors"))
    run_in_clone(".venv/bin/agent-ls undo")
    assert example.read_bytes() == original_content
    shutil.rmtree(tmp_path / "huggingface")  # pytest keeps recent temporary directories, and this one holds 3.4 GB.
