"""Tests of plugins that are loaded from a directory or from an installed package."""

import json
import re
import shutil
from pathlib import Path

import pytest

from agent_ls import UsageError
from tests.support.model_server import call_tool
from tests.support.runs import call_write, get_user_text
from tests.support.trees import read_contents, write_files
from tests.support.turns import get_tool_names

REPOSITORY_ROOT = Path(__file__).parents[2]
EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples" / "plugin"


def install_example_plugin(site_directory, package="chores"):
    """Install the example in `site_directory` with an entry point that names `package`. Return that directory."""
    metadata = {
        "METADATA": "Name: chores\nVersion: 1\n",
        "entry_points.txt": f"[agent_ls.plugins]\nchores = {package}\n",
    }
    shutil.copytree(EXAMPLE_DIRECTORY, site_directory / "chores")
    write_files(site_directory / "chores-1.dist-info", metadata)
    return write_files(site_directory, {"chores/__init__.py": ""})


def test_documentation_matches_example_plugin():
    documentation = (REPOSITORY_ROOT / "docs" / "plugins.md").read_text()
    code_blocks = dict(re.findall(r"^`([\w/.-]+)`:\n\n```\w+\n(.*?)^```", documentation, re.DOTALL | re.MULTILINE))
    assert code_blocks.keys() >= {"plugin.toml", "tools.py"}
    assert code_blocks == {name: (EXAMPLE_DIRECTORY / name).read_text() for name in code_blocks}


@pytest.mark.parametrize("source", ["directory", "entry point"])
def test_example_plugin_adds_prompt_tool_workflow_agent_and_skill(
    source, project, tmp_path, cli, model_server, monkeypatch
):
    write_files(project, {"app.py": "x = 1  # TODO: name it\n"})
    if source == "directory":
        shutil.copytree(EXAMPLE_DIRECTORY, project / "chores", ignore=shutil.ignore_patterns("__pycache__"))
        write_files(project, {"agent-ls.toml": 'plugins = ["chores"]'})
        cli("trust")
    else:
        monkeypatch.setenv("PYTHONPATH", str(install_example_plugin(tmp_path / "site")))
    initial_contents = read_contents(project)

    model_server.set_replies(call_tool("find_todos"))
    assert cli("run", "--posture", "plan", "/blockers 2.0").returncode == 0
    assert "blocks the release of 2.0." in get_user_text(model_server.requests[0])
    assert "app.py:1: x = 1  # TODO: name it" in json.loads(model_server.last_tool_result)

    model_server.set_replies(call_write("CHANGELOG.md", "## 2.0\n"))
    assert cli("run", "--workflow", "release", "2.0").returncode == 0
    assert all(text in model_server.bodies[-1] for text in (b"You write release notes", b"breaking changes first"))
    assert read_contents(project) == initial_contents | {"CHANGELOG.md": b"## 2.0\n"}


def test_untrusted_project_cannot_load_plugin(project, private_state, cli, model_server, monkeypatch):
    write_files(install_example_plugin(project), {"agent-ls.toml": 'plugins = ["chores"]'})
    write_files(private_state / "config/agent-ls", {"config.toml": 'plugins = ["chores"]', "chores/plugin.toml": ""})
    monkeypatch.setenv("PYTHONPATH", str(project))
    assert cli("run", "go").returncode == 0
    assert "find_todos" not in get_tool_names(model_server.requests[0])


RUNTIME_SOURCE = """
from agent_ls.events import TurnEnded

class Echo:
    def __init__(self, command, session):
        self.command = command

    async def run(self, session, turn, step):
        return TurnEnded("done", f"{self.command}: {step.prompt}")
"""


async def test_plugin_adds_runtime(tmp_path, agent_for, model_server):
    write_files(tmp_path / "echo", {"plugin.toml": 'runtimes.echo = "runtime:Echo"', "runtime.py": RUNTIME_SOURCE})
    agent = await agent_for(plugins=[str(tmp_path / "echo")])
    result = await agent.workflow("turn", "hello", runtime="echo", runtime_command="loud")
    assert (result.text, model_server.bodies) == ("loud: hello", [])


def test_changes_of_documented_runtime_are_verified_and_undone(project, cli, tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (REPOSITORY_ROOT / "docs/runtimes.md").read_text(), re.DOTALL)
    write_files(tmp_path / "echo", {"plugin.toml": 'runtimes.echo = "runtime:Echo"', "runtime.py": code})
    monkeypatch.setenv("AGENT_LS_PLUGINS", str(tmp_path / "echo"))
    process = cli("run", "--runtime", "echo", "--check", "grep hello task.txt", "hello")
    assert process.returncode == 0, process.stderr
    assert "Changed task.txt.\nVerified" in process.stderr
    assert (cli("undo").returncode, read_contents(project)) == (0, {})


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"other": ""}, "has no plugin.toml"),
        ({"plugin.toml": 'tools.a.function = "t:f"\ntools.b.function = 1'}, "at `tools.b.function`"),
        ({"plugin.toml": "tool = 1"}, "no key `tool`"),
        ({"plugin.toml": 'tools.t.function = "t"'}, "module:function"),
        ({"plugin.toml": 'tools.t.function = "t:f"', "t.py": "1 / 0"}, "ZeroDivisionError"),
        ({"plugin.toml": 'tools.t.function = "t:f"', "t.py": "def f(*names): ..."}, "*names"),
        ({"plugin.toml": 'tools.read.function = "t:f"', "t.py": "def f(): ..."}, "read"),
    ],
)
async def test_broken_plugin_raises_usage_error_with_cause(files, expected_message, tmp_path, agent_for):
    with pytest.raises(UsageError) as error_info:
        await (await agent_for(plugins=[str(write_files(tmp_path / "broken", files))])).run("go")
    assert expected_message in str(error_info.value)


def test_broken_plugin_does_not_prevent_undo(project, tmp_path, cli, model_server, monkeypatch):
    model_server.set_replies(call_write("a", "x"))
    cli("run", "go")
    monkeypatch.setenv("PYTHONPATH", str(install_example_plugin(tmp_path / "site", package="absent")))
    process = cli("run", "again")
    assert process.returncode == 2
    assert "must name a package" in process.stderr
    assert (cli("undo").returncode, read_contents(project)) == (0, {})


@pytest.mark.parametrize(
    "entry_points",
    [b"[console_scripts]\nno equals sign\n", b"[console_scripts]\ntool = my-tool.cli:main\n", b"# caf\xe9\n"],
    ids=["invalid line", "invalid reference", "invalid UTF-8"],
)
def test_invalid_entry_points_of_unrelated_package_are_ignored(entry_points, tmp_path, cli, monkeypatch):
    metadata = {"METADATA": "Name: other\nVersion: 1\n", "entry_points.txt": entry_points}
    write_files(tmp_path / "site/other-1.dist-info", metadata)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    process = cli("run", "go")
    assert process.returncode == 0, process.stderr
