"""Tests of `agent-ls doctor`: each check detects its own fault and suggests a fix."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.runs import start_stalled_run
from tests.support.trees import create_repository, write_files

API_KEY = "gsk-0123456789abcdef"
MCP_SERVER = Path(__file__).parents[1] / "support/mcp_server.py"
CHECK_NAMES = "config project git lock sessions keys model sandbox search plugins workflows mcp runtime"


@pytest.fixture
def run_doctor(cli, model_server):
    def run_with_flags(*flags):
        """Return the exit code, and the detail and fix of each finding that is not `ok`, by check name."""
        process = cli("doctor", "--json", *flags)
        faults = {finding["name"]: finding for finding in json.loads(process.stdout) if finding["status"] != "ok"}
        assert all(finding["fix"] for finding in faults.values())
        return process.returncode, {name: f"{finding['detail']} {finding['fix']}" for name, finding in faults.items()}

    return run_with_flags


@pytest.mark.sandbox
def test_valid_setup_is_reported_without_revealing_keys_or_sending_requests(project, cli, model_server, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", API_KEY)
    config = f"""
        plugins = ["mine"]
        providers.gate = {{ base_url = "{model_server.url}", key_command = "touch ran" }}
        mcp.helper = {{ command = "{sys.executable}", args = ["{MCP_SERVER}"] }}
    """
    create_repository(
        project, {"agent-ls.toml": config, "mine/plugin.toml": "", "mine/workflows/extra.toml": "[nodes.a]"}
    )
    process = cli("doctor", "--trust", "--json")
    findings = json.loads(process.stdout)
    assert (process.returncode, {finding["status"] for finding in findings}) == (0, {"ok"}), process.stdout
    assert list(dict.fromkeys(finding["name"] for finding in findings)) == CHECK_NAMES.split()
    text = cli("doctor", "--trust").stdout
    expected_parts = [
        'model = "custom/m", from AGENT_LS_MODEL',
        f"from {project}/agent-ls.toml",
        "groq, from GROQ_API_KEY",
    ]
    expected_parts += ["gate, from key_command", "mine, in", "turn, extra", "helper, tools: "]
    assert [part for part in expected_parts if part not in text] == []
    assert API_KEY not in text + process.stdout
    assert model_server.bodies == []
    assert not (project / "ran").exists()


@pytest.mark.parametrize(
    ("files", "check_name", "expected_text"),
    [
        ({"agent-ls.toml": "model = "}, "config", "not valid TOML"),
        ({"agent-ls.toml": 'permissions.deny = ["bash("]'}, "config", "bash("),
        ({"agent-ls.toml": "auto_commit = true"}, "git", "git init"),
        ({"agent-ls.toml": 'plugins = ["absent"]'}, "plugins", "no plugin.toml"),
        ({".agents/workflows/bad.toml": 'nodes.a.next = "b"'}, "workflows", "leads to 'b'"),
        ({"agent-ls.toml": 'mcp.gone.command = "no-such-program"'}, "mcp", "entry for gone"),
        ({"agent-ls.toml": 'runtime = "absent"'}, "runtime", "codex, opencode"),
        ({"agent-ls.toml": 'runtime = "opencode"\nruntime_command = "/no/program"'}, "runtime", "npm install"),
    ],
)
def test_fault_is_reported_only_by_its_own_check(files, check_name, expected_text, project, run_doctor):
    write_files(project, files)
    exit_code, faults = run_doctor("--trust")
    faults.pop("sandbox", None)
    assert exit_code == 1, faults
    assert list(faults) == [check_name]
    assert expected_text in faults[check_name]


def test_fix_is_not_split_at_period_in_its_text(project, cli):
    write_files(project, {".agents/workflows/bad.toml": 'nodes."a. b".next = "absent"'})
    findings = json.loads(cli("doctor", "--trust", "--json").stdout)
    (finding,) = (finding for finding in findings if finding["status"] == "problem")
    assert "'absent'" in finding["detail"]
    assert "a. b, done" in finding["fix"]


def test_faults_that_only_limit_runs_are_warnings(
    project, private_state, run_doctor, model_server, tmp_path, monkeypatch
):
    write_files(private_state, {"config/agent-ls/keys.json": json.dumps({"groq": API_KEY})})
    (private_state / "config/agent-ls/keys.json").chmod(0o644)
    write_files(project, {"agent-ls.toml": "max_steps = 3"})
    (tmp_path / "git").symlink_to(shutil.which("git"))
    with start_stalled_run(project, model_server, [], "a long task"):
        monkeypatch.setenv("PATH", str(tmp_path))
        exit_code, faults = run_doctor()
    expected = {"project": "agent-ls trust", "lock": "a long task", "keys": "chmod 600", "sandbox": "`auto` asks"}
    assert (exit_code, faults.keys()) == (0, expected.keys())
    for check_name, text in expected.items():
        assert text in faults[check_name]


def test_missing_git_and_corrupt_store_are_problems(private_state, run_doctor, tmp_path, monkeypatch):
    run_doctor()
    (database_path,) = private_state.glob("data/**/*.db")
    database_path.write_bytes(b"not a database" * 100)
    monkeypatch.setenv("PATH", str(tmp_path))
    exit_code, faults = run_doctor()
    assert exit_code == 1
    assert "git" in faults["git"]
    assert str(database_path.parent) in faults["sessions"]


def test_runtime_is_checked_with_same_settings_as_run(project, run_doctor, tmp_path, monkeypatch):
    write_files(
        tmp_path, {"bin/codex": "#!/bin/sh\necho 1.0\n", "bin/broken": "#!/bin/sh\necho no licence >&2; exit 7\n"}
    )
    for program in (tmp_path / "bin").iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    write_files(
        project, {"agent-ls.toml": f'posture = "full"\nruntime = "opencode"\nruntime_command = "{tmp_path}/bin/broken"'}
    )
    assert "exit code 7: no licence" in run_doctor("--trust")[1]["runtime"]
    assert "runtime" not in run_doctor("--trust", "--runtime", "codex")[1]
    monkeypatch.setenv("AGENT_LS_MODEL", "anthropic/claude")
    assert "Responses API" in run_doctor("--trust", "--runtime", "codex")[1]["runtime"]
