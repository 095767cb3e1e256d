"""Permissions as enforced through the agent and the command line."""

import json
import os

import pytest

from tests.support.model_server import call_tool, reply_text


async def run_tool_call(agent, model_server, tool, **arguments):
    """Run a turn in which the model calls `tool`, and return the result that the model receives."""
    model_server.set_replies(call_tool(tool, **arguments), reply_text("Done."))
    await agent.run("Go")
    return model_server.last_tool_result


async def test_blocklisted_program_is_denied_in_full_posture(project, tmp_path, agent_for, model_server, monkeypatch):
    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    # No system has this program, so only the stand-in could ever run.
    for name in ("mkfs.standin", "harmless"):
        (bin_directory / name).write_text(f"#!/bin/sh\ntouch '{project}/ran-{name}'\n")
        (bin_directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{bin_directory}{os.pathsep}{os.environ['PATH']}")
    agent = await agent_for(posture="full")
    assert "no posture allows" in await run_tool_call(agent, model_server, "bash", command="harmless && mkfs.standin")
    assert not list(project.glob("ran-*"))
    await run_tool_call(agent, model_server, "bash", command="harmless")
    assert [path.name for path in project.glob("ran-*")] == ["ran-harmless"]


@pytest.mark.parametrize("posture", ["ask", "auto"])
@pytest.mark.parametrize("path", ["../outside/file", "link-out", "../project-sibling/file"])
async def test_path_outside_workspace_is_neither_read_nor_written(path, posture, repo, agent_for, model_server):
    agent = await agent_for(posture=posture)
    for tool, arguments in [
        ("read", {"path": path}),
        ("grep", {"pattern": "text", "path": path}),
        ("bash", {"command": f"cat {path}"}),
        ("edit", {"path": path, "old_string": "text", "new_string": "changed"}),
        ("bash", {"command": f"echo changed > {path}"}),
    ]:
        result = await run_tool_call(agent, model_server, tool, **arguments)
        assert "outside the workspace" in result and "outside text" not in result
    assert (repo / path).read_text() == "outside text\n"


@pytest.mark.sandbox
@pytest.mark.parametrize("posture", ["plan", "ask", "auto"])
async def test_secrets_are_never_sent_to_model(posture, repo, agent_for, model_server):
    agent = await agent_for(posture=posture)
    await run_tool_call(agent, model_server, "read", path=".env")
    await run_tool_call(agent, model_server, "read", path="link-secret")
    await run_tool_call(agent, model_server, "bash", command="cat .e*")
    assert "src/app.py" in await run_tool_call(agent, model_server, "grep", pattern="KEY")
    for line in ("grep -r KEY .", "find . -type f -not -path '*/.git/*' -exec grep -H KEY {} +"):
        assert "src/app.py" in await run_tool_call(agent, model_server, "bash", command=line)
    assert "hunter2" not in json.dumps(model_server.requests)


def test_headless_denial_names_allow_flag(repo, cli, model_server):
    model_server.set_replies(call_tool("bash", command="cat .env"), reply_text("Done."))
    denied_run = cli("run", "Go")
    assert denied_run.returncode == 3 and "--allow 'read(.env)'" in denied_run.stderr
    model_server.set_replies(call_tool("bash", command="cat .env"), reply_text("Done."))
    assert cli("run", "Go", "--allow", "read(.env)").returncode == 0
    assert "hunter2" in model_server.last_tool_result


def test_permissions_command_explains_decision_without_running_command(project, cli):
    report = json.loads(cli("permissions", "--json", "ls && touch made").stdout)
    assert (report["class"], report["decision"], report["reason"]) == ("other", "ask", "`touch made` changes files.")
    assert "to allow  --allow 'bash(touch *)'" in cli("permissions", "touch made").stdout
    assert "decision  allow" in cli("permissions", "touch made", "--allow", "bash(touch *)").stdout
    assert not (project / "made").exists()


def test_untrusted_project_can_only_add_restrictive_rules(project, cli):
    (project / "agent-ls.toml").write_text('[permissions]\nallow = ["bash(make *)"]\ndeny = ["bash(ls *)"]\n')

    def get_verdicts(*flags):
        return [json.loads(cli("permissions", "--json", line, *flags).stdout)["decision"] for line in ("make", "ls")]

    assert get_verdicts() == ["ask", "deny"]
    assert get_verdicts("--trust") == ["allow", "deny"]
